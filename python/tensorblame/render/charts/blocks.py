"""The allocator's block map, with a name for each block."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorblame.model.block_map import Block, BlockState, Segment, bounded, bytes_in
from tensorblame.model.diagnosis import OutOfMemory
from tensorblame.model.trace import Trace
from tensorblame.render.charts.labels import Label, Labeller
from tensorblame.render.charts.over_steps import bytes_at_refusal

_MOST_LINES = 6


class Kind(NamedTuple):
    """Blocks that get one colour."""

    label: Label
    state: BlockState


class Piece(NamedTuple):
    size: int
    merged: int
    kind: Kind
    line: Label | None


@dataclass(frozen=True)
class BlockMap:
    moment: Literal["failure", "fullest scan", "end"]
    segments: list[tuple[Segment, list[Piece]]]  # largest first
    request: int | None  # that was refused
    freed_since: int  # by the failing operation, before the map could be read
    reserved: int
    free: int
    largest_hole: int | None  # None if merging has hidden it
    block_count: int  # before any were merged


_PENDING = Kind(Label("freed, but a stream still uses it"), "pending")
_FREE = Kind(Label("free"), "free")
_FREE_IN_POOL = Kind(Label("free, but in a private pool"), "pending")
_OTHER_LINES = Kind(Label("other or unknown lines", tone="vague"), "live")


def _pieces(
    trace: Trace, labeller: Labeller, segments: list[Segment]
) -> list[tuple[Segment, list[Piece]]]:
    def line_of(block: Block) -> Label | None:
        is_known = block.site is not None and 0 <= block.site < len(trace.sites)
        return labeller.line(block.site or 0) if is_known else None

    sizes: Counter[Label] = Counter()
    for block in (block for segment in segments for block in segment.blocks):
        if block.state == "live" and (line := line_of(block)) and line.file:
            sizes[line] += block.size
    coloured = {line for line, _ in sizes.most_common(_MOST_LINES)}

    def piece(block: Block, segment: Segment) -> Piece:
        line = line_of(block)
        if block.state == "live":
            kind = Kind(line, "live") if line and line in coloured else _OTHER_LINES
        elif block.state == "pending":
            kind = _PENDING
        else:
            kind = _FREE_IN_POOL if segment.is_private else _FREE
        return Piece(block.size, block.merged, kind, line)

    return [(segment, [piece(block, segment) for block in segment.blocks]) for segment in segments]


def _largest_hole(segments: list[Segment]) -> int | None:
    shared = (segment for segment in segments if not segment.is_private)
    holes = (block for segment in shared for block in segment.blocks if block.state == "free")
    largest = max(holes, key=lambda block: block.size, default=Block(0, "free"))
    return largest.size if largest.merged == 1 else None


def block_map(
    trace: Trace, labeller: Labeller, device: str, oom: OutOfMemory | None
) -> BlockMap | None:
    """At the refusal on a device that failed, and otherwise the one that the trace kept."""
    at_refusal, usage = trace.info.usage_at_refusal.get(device), trace.info.usage.get(device)
    if oom and oom.device == device and at_refusal and at_refusal.segments:
        usage = at_refusal
    if not (usage and usage.segments):
        return None
    segments = sorted(bounded(usage.segments), key=lambda segment: -segment.size)
    request = oom.requested_bytes if oom and usage is at_refusal else None
    freed_since = bytes_at_refusal(trace, device) - bytes_in(segments, "live") if request else 0
    return BlockMap(
        moment="failure" if usage is at_refusal else "fullest scan" if trace.scans else "end",
        segments=_pieces(trace, labeller, segments),
        request=request,
        freed_since=max(freed_since, 0),
        reserved=sum(segment.size for segment in segments),
        free=bytes_in(segments, "free"),
        largest_hole=_largest_hole(usage.segments),
        block_count=sum(block.merged for segment in segments for block in segment.blocks),
    )
