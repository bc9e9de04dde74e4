"""Rule: worker processes, such as a DataLoader's, whose own memory grows."""

from collections.abc import Iterator

from tensorblame.analysis.growth.by_scan import SCANS_COMPARED, scan_rate, views_in_steps
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView
from tensorblame.analysis.observation import Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.remedies import Remedy
from tensorblame.units import KIB, MIB

_SLOWEST, _SMALLEST = 64 * KIB, 4 * MIB
_WARM_UP = 32 * MIB  # about what a worker gains while its heap settles


def _dataset_objects(view: ScanView, at_least: float) -> HolderPath | None:
    """The largest collection of small Python objects in a dataset."""
    paths = [
        path
        for path in view.paths
        if path.first_level("dataset") is not None and path.leaf.host_bytes >= at_least
    ]
    path = max(paths, key=lambda path: path.leaf.host_bytes, default=None)
    return HolderPath(path, len(path.groups) - 1) if path else None


def worker_growth(run: RunIndex) -> Iterator[Observation]:
    views = views_in_steps(run, len(run.timeline.samples))
    scans = [view.scan for view in views]
    if len(scans) < SCANS_COMPARED:
        return
    # Workers that were replaced in between have given their memory back.
    workers = set.intersection(*(set(scan.host.workers) for scan in scans))
    private = [sum(scan.host.workers[worker] for worker in workers) for scan in scans]
    rate, gained = scan_rate(scans, private), private[-1] - private[0]
    if rate < _SLOWEST * len(workers) or gained < _SMALLEST * max(len(workers), 1):
        return
    holder = None
    if scans[-1].host.has_forked_workers:  # any other kind has had its own copy from the start
        holder = _dataset_objects(views[-1], at_least=gained / len(workers) / 4)
    first, last = scans[0].host.workers, scans[-1].host.workers
    if not holder and max(last[worker] - first[worker] for worker in workers) < _WARM_UP:
        return
    remedy = Remedy("run-without-workers")
    if holder:
        remedy = Remedy("pack-dataset", holder.name, amount=holder.path.leaf.host_bytes)
    yield Observation(
        subject="workers",
        severity="problem" if holder else "note",
        device="cpu",
        bytes=gained,
        bytes_per_step=rate,
        holder=holder,
        kind="host-heap",
        fix=(remedy,),
        cause="workers",
    )
