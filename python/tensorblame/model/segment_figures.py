"""What a device's segments say about its free memory."""

from tensorblame.model.block_map import Segment
from tensorblame.model.run_info import DeviceUsage
from tensorblame.units import MIB

_PAGE = 20 * MIB  # the unit in which expandable segments map large blocks


def add_segment(usage: DeviceUsage, segment: Segment) -> None:
    """The segment must be as it is in memory, with no blocks merged."""
    usage.segments.append(segment)
    start = 0
    for block in segment.blocks:
        if block.state == "pending":
            usage.pending += block.size
        elif block.state == "free" and segment.is_private:
            usage.private_pools += block.size
        elif block.state == "free":
            usage.largest_free_block = max(usage.largest_free_block, block.size)
            pages = (start + block.size) // _PAGE + -start // _PAGE
            usage.free_in_whole_pages += max(pages, 0) * _PAGE
        start += block.size
