"""The life of each block on one device.

The events are the end of a ring buffer, and only the final state is complete. So they are undone
from the last to the first, which gives the state at their start, and are then played forwards.
"""

from array import array
from typing import NamedTuple

from tensorblame.formats.snapshot.layout import DeviceDump, Event, Settings
from tensorblame.formats.snapshot.segments import Contradiction, Segments, Sizer
from tensorblame.model.blocks import BEFORE, NO_STREAM, BlockTable, Moments
from tensorblame.model.trace import Frame

_LATEST_NS = (1 << 64) - 1


class History(NamedTuple):
    events: list[Event]  # by moment
    blocks: BlockTable  # with no sites or steps yet
    stacks: list[Frame | None]  # by block; None if it is older than the events, and freed in them
    first_segments: Segments
    has_exact_sizes: bool

    def segments_after(self, moment: int) -> Segments:
        segments = Segments(self.first_segments)
        for event in self.events[: moment + 1]:
            segments.apply(event)
        return segments


def _add_final_blocks(device: DeviceDump, blocks: BlockTable, segments: Segments) -> None:
    end = blocks.moments.count
    for address, size, state, _ in device.blocks:
        extent = segments.around(address)
        stream = extent.stream if extent else NO_STREAM
        blocks.add(address, size, stream, end if state == "live" else BEFORE, end)


def _undo(
    events: list[Event], blocks: BlockTable, stacks: list[Frame | None], segments: Segments
) -> None:
    """Adds the blocks that the events free, with no sizes yet, and gives all their births."""
    freed, released = blocks.freed, blocks.released
    taken = {address: block for block, address in enumerate(blocks.address)}
    for moment in reversed(range(len(events))):
        event = events[moment]
        block = taken.get(event.address)
        if event.action == "alloc":
            if block is None:
                raise Contradiction
            blocks.born[block], blocks.requested[block] = moment, event.size
            stacks[block] = event.stack
            freed[block] = released[block] if freed[block] == BEFORE else freed[block]
            del taken[event.address]
        elif not event.action.startswith("free_"):
            segments.apply(event, backwards=True)
        elif block is None:
            block = blocks.add(event.address, 0, event.stream, moment, moment)
            taken[event.address], blocks.requested[block] = block, event.size
            stacks.append(None)
        elif event.action == "free_requested" and freed[block] in (BEFORE, released[block]):
            freed[block] = moment
        else:
            raise Contradiction


def _find_sizes(
    events: list[Event], blocks: BlockTable, segments: Segments, settings: Settings
) -> bool:
    """Whether the sizes worked out are those of the final state, for the blocks that it has."""
    sizer = Sizer(segments, settings)
    agreements = []

    def take(block: int) -> None:
        address, size = blocks.address[block], blocks.size[block]
        if not size:
            size = blocks.size[block] = sizer.size_at(address, blocks.requested[block])
        elif blocks.born[block] != BEFORE:
            agreements.append(size == sizer.size_at(address, blocks.requested[block]))
        sizer.take(address, size)

    old = [block for block, born in enumerate(blocks.born) if born == BEFORE]
    for block in sorted(old, key=lambda block: -blocks.address[block]):
        take(block)
    births = {born: block for block, born in enumerate(blocks.born)}
    releases = set(blocks.released)
    for moment, event in enumerate(events):
        if moment in births:
            take(births[moment])
        elif moment in releases:
            sizer.release(event.address)
        else:
            segments.apply(event)
    return all(agreements)


def replay(device: DeviceDump, events: list[Event], settings: Settings) -> History:
    """Raises Contradiction if some events are missing, or the segments overlap."""
    times_ns = array("Q", (min(event.time_us * 1000, _LATEST_NS) for event in events))
    blocks = BlockTable(Moments(len(events), range(len(events)), times_ns))
    stacks: list[Frame | None] = [block.stack for block in device.blocks]
    segments = Segments(device.extents)
    _add_final_blocks(device, blocks, segments)
    _undo(events, blocks, stacks, segments)
    is_exact = _find_sizes(events, blocks, Segments(segments), settings)
    return History(events, blocks, stacks, segments, is_exact)
