"""One device's segments as they come and go, and how PyTorch's allocator carves them up."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator

from tensorblame.formats.snapshot.layout import Event, Extent, Settings
from tensorblame.formats.snapshot.pickle_data import BadSnapshot
from tensorblame.model.block_map import Block, Segment
from tensorblame.units import MIB

_GRAIN = 512
_LARGEST_SMALL_BLOCK = MIB
_MOST_AT_ONCE = 200_000  # segments, or large blocks: over 195 GiB even of the smallest


class Contradiction(Exception):
    """The events cannot have led to the final blocks."""


def _rounded(requested: int, settings: Settings) -> int:
    if requested <= _GRAIN:
        return _GRAIN
    power = 1 << requested.bit_length() - 1
    divisions = settings.divisions[min(max(power // MIB, 1), 1 << 15)]
    grain = _GRAIN
    if divisions > 1 and requested > _GRAIN * divisions:
        grain = power >> divisions.bit_length() - 1
    return requested + -requested % grain


def _check_count(count: int) -> None:
    if count > _MOST_AT_ONCE:
        raise BadSnapshot(f"a device has more than {_MOST_AT_ONCE:,} segments or large blocks")


class Segments:
    def __init__(self, extents: Iterable[Extent]) -> None:
        self._starts: list[int] = []
        self._extents: dict[int, Extent] = {}
        self.reserved = 0
        for extent in sorted(extents):
            self._add(extent)

    def __iter__(self) -> Iterator[Extent]:
        return map(self._extents.__getitem__, self._starts)

    def around(self, address: int) -> Extent | None:
        index = bisect_right(self._starts, address)
        extent = self._extents[self._starts[index - 1]] if index else None
        return extent if extent and address < extent.end else None

    def _insert(self, extent: Extent) -> None:
        insort(self._starts, extent.start)
        self._extents[extent.start] = extent
        self.reserved += extent.end - extent.start
        _check_count(len(self._starts))

    def _delete(self, extent: Extent) -> None:
        del self._starts[bisect_left(self._starts, extent.start)], self._extents[extent.start]
        self.reserved -= extent.end - extent.start

    def _add(self, extent: Extent) -> None:
        start, end = extent.start, extent.end
        before, after = bisect_left(self._starts, start), bisect_left(self._starts, end)
        if self.around(start) or before != after or start == end:
            raise Contradiction
        for other in (self.around(start - 1), self.around(end)):
            if other and other.is_expandable and extent.is_expandable:
                self._delete(other)
                start, end = min(start, other.start), max(end, other.end)
                extent = other
        self._insert(extent._replace(start=start, end=end))

    def _remove(self, start: int, end: int) -> None:
        extent = self.around(start)
        if extent is None or extent.end < end:
            raise Contradiction
        self._delete(extent)
        for rest in (extent._replace(end=start), extent._replace(start=end)):
            if rest.start < rest.end:
                self._insert(rest)

    def apply(self, event: Event, *, backwards: bool = False) -> None:
        """Other events than those of segments change nothing."""
        if not event.action.startswith("segment_"):
            return
        start, end = event.address, event.address + event.size
        if (event.action in ("segment_alloc", "segment_map")) == backwards:
            self._remove(start, end)
        else:
            self._add(Extent(start, end, event.stream, event.is_private, "map" in event.action))

    def carved(self, taken: dict[int, Block]) -> Iterator[Segment]:
        """`taken` has the blocks that are not free, by address."""
        addresses = sorted(taken)
        for extent in self:
            blocks, at = [], extent.start
            inside = slice(bisect_left(addresses, at), bisect_left(addresses, extent.end))
            for address in addresses[inside]:
                blocks += [Block(address - at, "free")] * (address > at) + [taken[address]]
                at = address + taken[address].size
            blocks += [Block(extent.end - at, "free")] * (extent.end > at)
            yield Segment(extent.end - extent.start, blocks, extent.stream, extent.is_private)


class Sizer:
    """Events give the size that was asked for. A block is rounded up, and a large one also takes
    the rest of the gap that it is put in, unless that is worth splitting off."""

    def __init__(self, segments: Segments, settings: Settings) -> None:
        self._segments = segments
        self._settings = settings
        self._large: list[int] = []  # the addresses of the large blocks that are not free

    def size_at(self, address: int, requested: int) -> int:
        """The blocks above it must have been taken already."""
        size, extent = _rounded(requested, self._settings), self._segments.around(address)
        if extent is None:
            raise Contradiction
        index = bisect_left(self._large, address)
        gap = min([extent.end, *self._large[index : index + 1]]) - address
        if gap < requested:
            raise Contradiction
        if size <= _LARGEST_SMALL_BLOCK or extent.is_expandable or self._settings.expandable:
            return min(size, gap)
        unsplit = self._settings.max_split_size
        return gap if gap - size <= _LARGEST_SMALL_BLOCK or (unsplit and size >= unsplit) else size

    def take(self, address: int, size: int) -> None:
        if size > _LARGEST_SMALL_BLOCK:
            insort(self._large, address)
            _check_count(len(self._large))

    def release(self, address: int) -> None:
        index = bisect_left(self._large, address)
        if self._large[index : index + 1] == [address]:
            del self._large[index]
