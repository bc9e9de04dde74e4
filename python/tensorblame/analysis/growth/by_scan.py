"""Growth as the last few scans show it, for memory that is not recorded block by block."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from tensorblame.analysis.holders.holder_path import HolderPath, ScanView, growing_holder
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.scan import Group, Scan, stand_in_site

SCANS_COMPARED = 3


def scan_rate(scans: Sequence[Scan], values: Sequence[int]) -> float:
    """The growth for each step if it holds up from each scan to the next, or else 0."""
    rates = [
        (value - value_before) / (scan.step - before.step)
        for (before, value_before), (scan, value) in pairwise(zip(scans, values, strict=True))
    ]
    if min(rates) <= 0 or rates[-1] < rates[0] / 3:
        return 0
    return (values[-1] - values[0]) / (scans[-1].step - scans[0].step)


def views_in_steps(run: RunIndex, end: int, *, trained: bool = False) -> list[ScanView]:
    """The last few scans before that sample, each at a later step than the one before. With
    `trained`, at a later training step."""
    timeline = run.timeline

    def is_before(one: Scan, other: Scan) -> bool:
        training = timeline.training_steps_at
        return one.step < other.step and (not trained or training(one) < training(other))

    views: list[ScanView] = []
    for view in reversed(run.views):
        in_time = 0 <= timeline.index_at(view.scan) < end and view.scan.moment == "step"
        if in_time and (not views or is_before(view.scan, views[0].scan)):
            views.insert(0, view)
    return views[-SCANS_COMPARED:]


def fastest_growing(
    views: list[ScanView], amount: Callable[[Group | None], int], *, clocked: Sequence[Scan] = ()
) -> HolderPath | None:
    """`clocked` has the same scans, if their steps are to be counted in another way."""
    if len(views) < 2:
        return None
    scans = clocked or [view.scan for view in views]
    rates = {
        path: scan_rate(scans, [amount(view.groups.get(path.key)) for view in views])
        for path in views[-1].paths
    }
    path = max(rates, key=rates.__getitem__, default=None)
    return growing_holder(path, views[-1], views[-2]) if path and rates[path] else None


def borrowed_bytes(group: Group | None) -> int:
    """Of CPU tensors whose memory is not the CPU allocator's: NumPy's, a file's, or pinned."""
    shares = group.shares if group else []
    return sum(share.bytes for share in shares if share.site == stand_in_site(-1))
