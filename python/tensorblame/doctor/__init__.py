"""`tensorblame doctor`: what can be captured on this machine.

`runner` starts `child` in a process of its own, where `capture_checks` records `workload`.
"""
