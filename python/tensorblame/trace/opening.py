"""Picks the reader for a file."""

from tensorblame.trace.model import Trace
from tensorblame.trace.reader import read_trace


def open_run(path: str) -> Trace:
    return read_trace(path)
