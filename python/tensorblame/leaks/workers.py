"""Measures the private memory of worker processes, such as a DataLoader's."""

from collections.abc import Iterator
from operator import sub

from tensorblame.analysis.holders.holder_path import HolderPath, ScanView
from tensorblame.analysis.observation import Reason
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks.growth import Growth
from tensorblame.leaks.thresholds import MOST_FREE_SPACE, SETTLING
from tensorblame.leaks.trend import measure
from tensorblame.model.remedies import Remedy


def _dataset_objects(view: ScanView, at_least: float) -> HolderPath | None:
    """The largest collection of small Python objects in a dataset."""
    paths = [
        path
        for path in view.paths
        if path.first_level("dataset") is not None and path.leaf.host_bytes >= at_least
    ]
    path = max(paths, key=lambda path: path.leaf.host_bytes, default=None)
    return HolderPath(path, len(path.groups) - 1) if path else None


def _harmless_gain(run: RunIndex, workers: frozenset[str]) -> int:
    """A worker that watches its own heap would tell of growth there, which leaves free space."""
    info = run.trace.info
    is_watched = info.has_family and workers.isdisjoint(map(str, info.earlier_children))
    return MOST_FREE_SPACE if is_watched else SETTLING


def _growth(run: RunIndex, views: dict[int, ScanView], workers: frozenset[str]) -> Growth | None:
    """Over the scans that saw all of these workers. Others gave their memory back as they ended."""
    own = {at: view for at, view in views.items() if workers <= view.scan.host.workers.keys()}
    sizes = [[view.scan.host.workers[worker] for worker in workers] for view in own.values()]
    trend = measure(run.timeline, list(zip(own, map(sum, sizes), strict=True)), scanned=True)
    each, last = max(map(sub, sizes[-1], sizes[0])), own[max(own)]
    # Any other kind of worker has had its own copy from the start.
    holder = (
        _dataset_objects(last, at_least=each / 4) if last.scan.host.has_forked_workers else None
    )
    if not trend or not (holder or each >= _harmless_gain(run, workers)):
        return None
    growth = Growth.of(run, trend, "workers", bytes=trend.gained, kind="host-heap", cause="workers")
    if not holder:
        return growth.but(
            reasons=(Reason("workers-unscanned"),), fix=(Remedy("run-without-workers"),)
        )
    remedy = Remedy("pack-dataset", holder.name, amount=holder.path.leaf.host_bytes)
    return growth.but(holder=holder, fix=(remedy,))


def worker_growth(run: RunIndex) -> Iterator[Growth]:
    views = {at: view for view in run.views if (at := run.timeline.index_at(view.scan)) >= 0}
    recorded = set(map(str, run.trace.info.followed))  # each has a diagnosis of its own
    crews = dict.fromkeys(
        frozenset(view.scan.host.workers.keys() - recorded) for view in views.values()
    )
    return filter(None, (_growth(run, views, workers) for workers in crews if workers))
