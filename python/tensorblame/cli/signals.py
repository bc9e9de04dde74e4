"""Lets a verb tidy up when it is told to end."""

import contextlib
import signal
import sys
from collections.abc import Iterator

INTERRUPTED = 128 + signal.SIGINT


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP raise SystemExit, unless they are ignored, as under nohup."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
