"""Notices when memory grows where partial scans do not look. That earns a larger scan."""

from collections import Counter, deque
from itertools import pairwise
from typing import NamedTuple

from tensorblame.model.scan import NODE_BYTES, HostUsage
from tensorblame.record.scan.heap import Walk
from tensorblame.units import KIB, MIB

_SMALLEST_TENSOR_GAIN = 64 * KIB
# Host memory also grows in native code, where no scan helps. So a dearer scan takes more growth.
_HOST_GAIN_FOR_WHOLE, _HOST_GAIN_FOR_DENSE = 2 * MIB, 4 * MIB  # both are within the usual budget
_HOST_GAIN_FOR_LARGER, _HOST_GAIN_FOR_LARGER_IF_CUT = 64 * MIB, 16 * MIB
_SMALLEST_STRANDED, _STRANDED_SHARE = MIB, 0.1
_TENSOR_OBJECT_BYTES = 600  # what PyTorch and malloc take for a tensor, besides its elements


class Unexplained(NamedTuple):
    tensor_bytes: int = 0
    host_bytes: int = 0
    graph_grows: bool = False
    needs_dense_samples: bool = False


class _Reading(NamedTuple):
    missed: Counter[int]
    host_in_use: int
    host_unseen: int
    nodes: int
    has_all_nodes: bool


def _reading(walk: Walk, host: HostUsage) -> _Reading:
    in_use, nodes = host.allocated, walk.autograd_nodes
    if in_use is None:
        in_use = host.resident - host.cpu_tensors
    seen = nodes * NODE_BYTES
    for group in walk.groups:
        seen += group.host_bytes + group.array_bytes
        seen += sum(share.blocks for share in group.shares) * _TENSOR_OBJECT_BYTES
        seen += sum(share.bytes for share in group.shares if share.site < 0)
    return _Reading(walk.missed, in_use, in_use - seen, nodes, walk.has_all_graphs)


def _rises(*values: int) -> bool:
    return all(before < after for before, after in pairwise(values))


class GrowthWatch:
    """Give it the first, bounded walk of each scan, so that it compares like with like."""

    def __init__(self) -> None:
        self._earlier: deque[_Reading] = deque(maxlen=2)
        self._lowest: _Reading | None = None
        self._graph_grew = False

    def look(self, walk: Walk, host: HostUsage, *, remember: bool) -> Unexplained:
        now = _reading(walk, host)
        gain = self._host_gain(now)
        smallest = _HOST_GAIN_FOR_LARGER_IF_CUT if walk.is_cut_anywhere else _HOST_GAIN_FOR_LARGER
        found = Unexplained(
            self._tensors(walk, now),
            gain if gain >= (_HOST_GAIN_FOR_WHOLE if walk.is_quick else smallest) else 0,
            self._graph_grows(now),
            walk.is_sparse and gain >= _HOST_GAIN_FOR_DENSE,
        )
        if remember:
            self._graph_grew = found.graph_grows
            self._earlier.append(now)
            if self._lowest is None or now.host_unseen < self._lowest.host_unseen:
                self._lowest = now
        return found

    def _graph_grows(self, now: _Reading) -> bool:
        """Whether it has outgrown the budget, at which the count of its nodes stops."""
        if now.has_all_nodes or not self._earlier:
            return False
        last = self._earlier[-1]
        return self._graph_grew or (last.has_all_nodes and now.nodes > last.nodes)

    def _tensors(self, walk: Walk, now: _Reading) -> int:
        # A Python tensor that no variable leads to is garbage, or is held by C.
        is_stranded = walk.has_listed_all and not walk.is_cut_anywhere
        missed = now.missed.total()
        if is_stranded and missed >= max(_SMALLEST_STRANDED, _STRANDED_SHARE * walk.live_bytes):
            return missed
        if len(self._earlier) < 2:
            return 0
        first, second = (reading.missed for reading in self._earlier)
        rising = [site for site, size in now.missed.items() if first[site] < second[site] < size]
        gain = sum(now.missed[site] - first[site] for site in rising)
        return sum(now.missed[site] for site in rising) if gain >= _SMALLEST_TENSOR_GAIN else 0

    def _host_gain(self, now: _Reading) -> int:
        if len(self._earlier) < 2 or self._lowest is None:
            return 0
        gain = now.host_unseen - self._lowest.host_unseen
        is_main_part = gain * 2 > now.host_in_use - self._lowest.host_in_use
        goes_on = _rises(*(reading.host_unseen for reading in (*self._earlier, now)))
        return gain if goes_on and is_main_part else 0
