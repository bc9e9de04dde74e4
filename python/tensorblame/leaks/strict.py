"""Growth as a test judges it. A few steps add up to little, so no amount is too small."""

from collections.abc import Iterator
from dataclasses import replace

from tensorblame.analysis.growth.attribution import attribute_growth
from tensorblame.analysis.growth.by_site import growing_sites
from tensorblame.analysis.growth.timeline import StepRange, Timeline
from tensorblame.analysis.growth.trend import find_trend
from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.observation import Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks.tensors import is_training_state
from tensorblame.model.diagnosis import Finding, is_leak
from tensorblame.model.trace import Space, StepKind, Trace


def at_marks_only(trace: Trace) -> Trace:
    """What a step collects in loops of its own, and gives back before it ends, is no growth."""
    samples = []
    changes: dict[int, tuple[int, int, int]] = {}
    for sample in trace.samples:
        changes |= {change[0]: change for change in sample.changes}
        if sample.kind is StepKind.MARK:
            samples.append(replace(sample, changes=list(changes.values())))
            changes = {}
    return replace(trace, samples=samples)


def _grows_overall(timeline: Timeline, space: Space) -> bool:
    """One site may just be replacing another. Blocks count too, as their sizes may vary a lot."""
    sites = timeline.sites_in(space).values()
    blocks = [
        sum(site.blocks_at(sample) for site in sites) for sample in range(len(timeline.steps))
    ]
    return any(find_trend(timeline.steps, series) for series in (timeline.total(space), blocks))


def _is_bounded(holder: HolderPath) -> bool:
    awaits_gc = bool(holder.cycle) and all(hop.role != "node" for hop in holder.cycle)
    return bool(holder.bound) or awaits_gc or is_training_state(holder)


def _growth_in(run: RunIndex, space: Space) -> Iterator[Observation]:
    timeline = run.timeline
    growing = growing_sites(timeline, space, StepRange(0, len(timeline.samples)))
    if not growing or not _grows_overall(timeline, space):
        return
    start = min(growth.trend.start for growth in growing.values())
    for attribution in attribute_growth(run, growing, start):
        if attribution.holder and _is_bounded(attribution.holder):
            continue
        rate = sum(growing[site].trend.per_step * part for site, part in attribution.parts.items())
        sites = {
            site: round(growing[site].series.bytes[-1] * part)
            for site, part in attribution.parts.items()
        }
        yield Observation(
            subject="tensors in a test",
            severity="problem",
            device=space.device,
            bytes=sum(sites.values()),
            bytes_per_step=rate,
            sites=sites,
            holder=attribution.holder,
        )


def any_tensor_growth(run: RunIndex) -> Iterator[Observation]:
    for space in run.trace.peaks:
        if space.holds_tensors:
            yield from _growth_in(run, space)


def comes_from_the_steps(finding: Finding) -> bool:
    """What was there before the recording neither grows nor has an allocating line."""
    is_garbage = finding.kind == "cycle" and bool(finding.allocated_at)
    return is_leak(finding) or (finding.severity == "problem" and is_garbage)
