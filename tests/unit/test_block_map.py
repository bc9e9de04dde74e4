"""A block map that would be too long is merged without changing what it adds up to."""

import random

import pytest

from support import MIB
from tensorblame.model.block_map import MOST_BLOCKS, Block, Segment, bounded, bytes_in

HOLE = Block(4096 * MIB, "free")


def checkered(segment_count, blocks_each):
    chance = random.Random(0)
    segments = [Segment(HOLE.size, [HOLE])]
    for index in range(segment_count):
        states = chance.choices(["live", "free", "pending"], k=blocks_each)
        blocks = [Block(chance.randrange(512, MIB, 512), state, index) for state in states]
        segments.append(Segment(sum(b.size for b in blocks), blocks, index % 3, index % 2 == 0))
    return segments


def blocks_of(segments):
    return [block for segment in segments for block in segment.blocks]


def test_a_short_map_is_left_as_it_is():
    assert bounded(checkered(10, 100)) == checkered(10, 100)
    assert bounded([]) == []


@pytest.mark.parametrize("shape", [(1, 20_000), (200, 100), (20_000, 1)])
def test_a_long_map_keeps_its_totals_and_its_large_blocks(shape):
    whole = checkered(*shape)
    short = bounded(whole)
    assert MOST_BLOCKS // 4 < len(blocks_of(short)) <= MOST_BLOCKS
    assert HOLE in blocks_of(short)
    assert sum(block.merged for block in blocks_of(short)) == len(blocks_of(whole))
    assert sum(segment.merged for segment in short) == len(whole)
    assert all(segment.size == sum(block.size for block in segment.blocks) for segment in short)
    for state in ("live", "pending", "free"):
        for is_private in (False, True):
            before, after = ([s for s in m if s.is_private == is_private] for m in (whole, short))
            assert bytes_in(after, state) == bytes_in(before, state)


def test_a_merged_block_has_a_site_only_if_all_its_parts_share_it():
    blocks = [Block(512, "live", site) for site in (1, 1, 1, 1, 2, 3, 2, 3)]
    assert blocks_of(bounded([Segment(4096, blocks)], most=2)) == [
        Block(2048, "live", 1, merged=4),
        Block(2048, "live", None, merged=4),
    ]
