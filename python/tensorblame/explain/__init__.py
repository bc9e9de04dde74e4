"""`tensorblame explain`: the cause of an out-of-memory error, from a log alone.

`input`, `cleaning` and `reader` find the messages that `forms` lists and `figures` parses.
`repeats` and `keywords` spare them most of a large log.
`verdict` chooses one. Its cause comes from `families`, or from `device` if figures decide it.
"""
