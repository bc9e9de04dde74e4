"""How the caching allocator's segments are carved up at one moment."""

from typing import Literal, NamedTuple

BlockState = Literal["live", "pending", "free"]


class Block(NamedTuple):
    size: int
    state: BlockState
    site: int | None = None  # of a live block, if it is known
    merged: int = 1  # how many neighbours it stands for, in a map that would be too long


class Segment(NamedTuple):
    size: int
    blocks: list[Block]  # in address order
    stream: int = 0
    is_private: bool = False  # in a pool kept for CUDA graphs and the like
