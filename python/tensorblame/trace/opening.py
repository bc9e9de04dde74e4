"""Picks the reader for a file, by its content."""

import contextlib
import os

from tensorblame.trace.model import Trace
from tensorblame.trace.snapshot import read_snapshot
from tensorblame.trace.snapshot_pickle import is_pickle


def _is_snapshot(path: str) -> bool:
    if os.path.isfile(path):  # opening a pipe would wait for a writer
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return is_pickle(file.read(2))
    return False


def open_run(path: str) -> Trace:
    if _is_snapshot(path):
        return read_snapshot(path)
    # Only now, as a snapshot needs neither Linux nor the C core.
    from tensorblame.trace.reader import read_trace

    return read_trace(path)
