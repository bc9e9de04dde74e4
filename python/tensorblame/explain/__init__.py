"""`tensorblame explain`: the cause of an out-of-memory error, from a log alone."""
