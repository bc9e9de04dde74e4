"""Rule: growth in what comes straight from the driver, past PyTorch's device allocator."""

from collections.abc import Iterator

from tensorblame.analysis.growth.by_scan import borrowed_bytes, fastest_growing, views_in_steps
from tensorblame.analysis.growth.by_site import growing_sites
from tensorblame.analysis.growth.timeline import StepRange
from tensorblame.analysis.run_index import Claim, RunIndex
from tensorblame.model.trace import Pool, Space
from tensorblame.units import KIB, MIB, size

_SLOWEST, _SMALLEST = 8 * KIB, MIB

_OUTSIDE_FIX = (
    "This line takes device memory through a library or extension other than PyTorch's allocator, "
    "and nothing gives it back. Free it with that library's own call, or create it once outside "
    "the loop. torch.cuda.empty_cache() cannot release it."
)


def _claim(run: RunIndex, space: Space, span: StepRange) -> Claim | None:
    growing = growing_sites(run.timeline, space, span)
    sites = {site: growth.series.bytes_at(span.end - 1) for site, growth in growing.items()}
    rate, total = sum(growth.trend.per_step for growth in growing.values()), sum(sites.values())
    if rate < _SLOWEST or total < _SMALLEST:
        return None
    pinned = space.pool is Pool.PINNED
    subject, part = ("pinned host memory", "") if pinned else (space.device, " outside PyTorch")
    return run.claim(
        fastest_growing(views_in_steps(run, span.end), borrowed_bytes) if pinned else None,
        severity="problem",
        device=space.device,
        summary=f"{subject} grows {size(rate)} a step{part}: {size(total)} so far",
        size=total,
        per_step=rate,
        sites=sites,
        kind="host-heap" if pinned else "outside-pytorch",
        fix=None if pinned else _OUTSIDE_FIX,
        cause=None if pinned else space,
    )


def driver_growth(run: RunIndex) -> Iterator[Claim]:
    for space in run.trace.peaks:
        if space.pool in (Pool.DRIVER, Pool.PINNED):
            claims = (_claim(run, space, part) for part in run.timeline.main_ranges())
            if claim := next(filter(None, claims), None):
                yield claim
