"""The latest events of a trace, one by one and each with a time."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

_LAYOUT = struct.Struct("=IIQQQ")  # `struct event` in src/format/event_log.h


class EventKind(IntEnum):
    CLOCK = 0
    LEVEL = 1
    LAUNCH = 2
    KERNEL = 3
    STEP = 4
    BACKWARD = 5


class Event(NamedTuple):
    kind: int
    subject: int  # the space of a level, or the site of a launch or kernel
    time_ns: int  # since recording began
    amount: int  # live bytes, a kernel's nanoseconds, a step's number, or 1 as backward begins
    launches_ago: int  # of a kernel: 1 if its launch is the latest, 0 if it is not known


def _spread(rows: list[tuple[int, ...]], start_ns: int, end_ns: int) -> Iterator[Event]:
    """The first event is the one for which the clock was read."""
    paced = sum(row[0] in (EventKind.LEVEL, EventKind.LAUNCH) for row in rows)
    gap, done = max(end_ns - start_ns, 0) / max(paced, 1), 0
    for kind, subject, time_ns, amount, launches_ago in rows:
        if kind == EventKind.BACKWARD:
            time_ns = start_ns
        elif kind in (EventKind.LEVEL, EventKind.LAUNCH):
            time_ns, done = start_ns + int(gap * done), done + 1
        yield Event(kind, subject, time_ns, amount, launches_ago)


def timed_events(packed: bytes) -> Iterator[Event]:
    """Quick events share a reading of the clock, and are spread evenly up to the next."""
    rows: list[tuple[int, ...]] = []
    start_ns: int | None = None
    for row in _LAYOUT.iter_unpack(packed):
        if row[0] != EventKind.CLOCK:
            rows.append(row)
            continue
        if start_ns is not None:
            yield from _spread(rows, start_ns, row[2])
        rows, start_ns = [], row[2]
    if start_ns is not None:
        yield from _spread(rows, start_ns, start_ns)
