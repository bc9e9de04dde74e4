"""Rule: growth in what comes straight from the driver, past PyTorch's device allocator."""

from collections.abc import Iterator
from dataclasses import replace

from tensorblame.analysis.growth.by_scan import borrowed_bytes, fastest_growing, views_in_steps
from tensorblame.analysis.growth.by_site import growing_sites
from tensorblame.analysis.growth.timeline import StepRange
from tensorblame.analysis.observation import Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.remedies import Remedy
from tensorblame.model.trace import Pool, Space
from tensorblame.units import KIB, MIB

_SLOWEST, _SMALLEST = 8 * KIB, MIB


def _observe(run: RunIndex, space: Space, span: StepRange) -> Observation | None:
    growing = growing_sites(run.timeline, space, span)
    sites = {site: growth.series.bytes_at(span.end - 1) for site, growth in growing.items()}
    rate, total = sum(growth.trend.per_step for growth in growing.values()), sum(sites.values())
    if rate < _SLOWEST or total < _SMALLEST:
        return None
    seen = Observation(
        subject="pinned",
        severity="problem",
        device=space.device,
        bytes=total,
        bytes_per_step=rate,
        sites=sites,
        kind="host-heap",
    )
    if space.pool is Pool.PINNED:
        return replace(seen, holder=fastest_growing(views_in_steps(run, span.end), borrowed_bytes))
    fix, cause = (Remedy("free-outside-memory"),), f"driver of {space.device}"
    return replace(seen, subject="outside pytorch", kind="outside-pytorch", fix=fix, cause=cause)


def driver_growth(run: RunIndex) -> Iterator[Observation]:
    for space in run.trace.peaks:
        if space.pool in (Pool.DRIVER, Pool.PINNED):
            in_each_range = (_observe(run, space, span) for span in run.timeline.main_ranges())
            if seen := next(filter(None, in_each_range), None):
                yield seen
