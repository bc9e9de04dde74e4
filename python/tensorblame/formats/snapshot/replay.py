"""The life of each block on one device.

The events are the end of a ring buffer, and only the final state is complete. So they are undone
from the last to the first, which gives the state at their start, and are then played forwards.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tensorblame.formats.snapshot.layout import DeviceDump, Event, Settings
from tensorblame.formats.snapshot.segments import Contradiction, Segments, Sizer
from tensorblame.model.trace import Frame

BEFORE_EVENTS = -1


@dataclass(slots=True)
class Life:
    """Moments are indexes of events. What is still to happen has the number of events."""

    address: int
    size: int
    stack: Frame | None  # None if it was made before the events, and freed among them
    freed: int
    released: int  # later than it is freed if another stream still uses it
    born: int = BEFORE_EVENTS
    requested: int = 0  # 0 if no event names it

    def is_live_after(self, moment: int) -> bool:
        return self.born <= moment < self.freed


class History(NamedTuple):
    events: list[Event]
    lives: list[Life]
    first_segments: Segments
    peak_moment: int
    peak_bytes: int
    has_exact_sizes: bool

    def segments_after(self, moment: int) -> Segments:
        segments = Segments(self.first_segments)
        for event in self.events[: moment + 1]:
            segments.apply(event)
        return segments


def _undo(device: DeviceDump, events: list[Event], segments: Segments) -> list[Life]:
    end = len(events)
    lives = [
        Life(address, size, stack, end if state == "live" else BEFORE_EVENTS, end)
        for address, size, state, stack in device.blocks
    ]
    taken = {life.address: life for life in lives}
    for moment in reversed(range(end)):
        event = events[moment]
        life = taken.get(event.address)
        if event.action == "alloc":
            if life is None:
                raise Contradiction
            life.born, life.stack, life.requested = moment, event.stack, event.size
            life.freed = life.released if life.freed == BEFORE_EVENTS else life.freed
            del taken[event.address]
        elif not event.action.startswith("free_"):
            segments.apply(event, backwards=True)
        elif life is None:
            life = taken[event.address] = Life(event.address, 0, None, moment, moment)
            life.requested = event.size
            lives.append(life)
        elif event.action == "free_requested" and life.freed in (BEFORE_EVENTS, life.released):
            life.freed = moment
        else:
            raise Contradiction
    return lives


def _find_sizes(
    events: list[Event], lives: list[Life], segments: Segments, settings: Settings
) -> bool:
    """Whether the sizes worked out are those of the final state, for the blocks that it has."""
    sizer = Sizer(segments, settings)
    agreements = []

    def take(life: Life) -> None:
        if life.size and life.born != BEFORE_EVENTS:
            agreements.append(life.size == sizer.size_at(life.address, life.requested))
        life.size = life.size or sizer.size_at(life.address, life.requested)
        sizer.take(life.address, life.size)

    old = [life for life in lives if life.born == BEFORE_EVENTS]
    for life in sorted(old, key=lambda life: -life.address):
        take(life)
    births = {life.born: life for life in lives}
    releases = {life.released: life for life in lives}
    for moment, event in enumerate(events):
        if moment in births:
            take(births[moment])
        elif moment in releases:
            sizer.release(event.address)
        else:
            segments.apply(event)
    return all(agreements)


def _peak(lives: list[Life], event_count: int) -> tuple[int, int]:
    """The first moment with the most live bytes, and those bytes."""
    differences = [0] * (event_count + 2)
    for life in lives:
        differences[life.born + 1] += life.size
        differences[life.freed + 1] -= life.size
    totals = list(accumulate(differences))
    return totals.index(max(totals)) - 1, max(totals)


def replay(device: DeviceDump, events: list[Event], settings: Settings) -> History:
    """Raises Contradiction if some events are missing, or the segments overlap."""
    segments = Segments(device.extents)
    lives = _undo(device, events, segments)
    is_exact = _find_sizes(events, lives, Segments(segments), settings)
    return History(events, lives, segments, *_peak(lives, len(events)), is_exact)
