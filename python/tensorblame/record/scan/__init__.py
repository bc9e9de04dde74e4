"""Heap scans. They run inside a pause, and run no code of the program."""
