"""`tensorblame explain`: the cause of an out-of-memory error, from a log alone.

`input`, `cleaning` and `reader` find the messages that `forms` lists and `figures` parses.
`verdict` chooses one, which `device`, `host`, `mps` or `opaque` explains.
"""
