"""Rule: tensor memory that grows from step to step."""

from collections.abc import Iterator

from tensorblame.analysis.forecast import steps_left
from tensorblame.analysis.growth.attribution import Attribution, attribute_growth
from tensorblame.analysis.growth.by_site import Growth, growing_sites
from tensorblame.analysis.growth.timeline import StepRange
from tensorblame.analysis.growth.trend import FEWEST_RISES, Trend, find_trend
from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.paths import MODULE_ROLES
from tensorblame.analysis.lines import is_inside_module
from tensorblame.analysis.observation import Observation, Reason
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.scan import MODULE_TABLES, EdgeKind
from tensorblame.model.trace import Frame, Site, Space, StepKind
from tensorblame.units import KIB, MIB

_STILL_THERE = 0.75
_SMALLEST_NOTE = 16 * KIB
# Slower growth, such as a list of scalars, is a problem only once it has added up.
_SLOWEST_PROBLEM, _SMALLEST_PROBLEM, _LARGE = 8 * KIB, 128 * KIB, 64 * MIB


def _runs_in_module(site: Site) -> bool:
    return "module call" in site.roles


def _scattered_growth(run: RunIndex, space: Space, span: StepRange) -> dict[int, Growth]:
    """Growth in which each step leaves memory at a new site, as generated code does."""
    timeline, last = run.timeline, span.end - 1
    trend = find_trend(timeline.steps[: span.end], timeline.total(space)[: span.end])
    if not trend or span.one_loop:
        return {}
    settled = trend.start + (last - trend.start) // 3
    growing = {}
    for site, series in timeline.sites_in(space).items():
        if series.samples[1] > settled and series.change_count < FEWEST_RISES:
            live = series.bytes_at(last)
            rate = live / max(timeline.steps[last] - timeline.steps[settled], 1)
            if rate:
                growing[site] = Growth(Trend(trend.start, live, rate), series, True)
    is_steady = len({growth.series.samples[1] for growth in growing.values()}) >= FEWEST_RISES
    explains = sum(growth.trend.per_step for growth in growing.values()) > trend.per_step / 2
    return growing if is_steady and explains else {}


def _without_changing_shapes(
    run: RunIndex, growing: dict[int, Growth], last: int
) -> dict[int, Growth]:
    """A block that is replaced by a larger one at each step is either being appended to, or just
    follows the size of the batch. In the second case the step's temporaries grow with it."""
    replaced = [growth for growth in growing.values() if not growth.gains_blocks]
    if not replaced:
        return growing
    start = min(growth.trend.start for growth in replaced)
    middle = (start + last) // 2
    allocated = run.timeline.bytes_allocated_per_step
    explained = sum(growth.gain(start, last) for growth in replaced) / 2
    others_are_flat = allocated(middle, last) - allocated(start, middle) < explained * 1.25

    def joins_with_padding(index: int, frame: Frame) -> bool:
        """Such a function concatenates where it can, and else copies into a larger block."""
        is_own_function = growing[index].summed_sites or not run.trace.is_users(frame.file)
        in_model = _runs_in_module(run.trace.sites[index])
        return bool(is_own_function) and not in_model and run.source.is_in_joining_function(frame)

    def accumulates(index: int) -> bool:
        site = run.trace.sites[index]
        if "data loader" in site.roles:  # which stacks each batch afresh
            return False
        frame = site.stack
        joins = run.source.joins_tensors(frame) if frame else None
        if frame and (joins or joins_with_padding(index, frame)):
            return others_are_flat or run.source.extends_itself(frame)
        return joins is None and others_are_flat and len(replaced) <= 2

    return {site: g for site, g in growing.items() if g.gains_blocks or accumulates(site)}


def is_training_state(holder: HolderPath) -> bool:
    """Gradients and optimizer state are bounded, unless there are ever more models."""
    owner = holder.path.first_level("optimizer", *MODULE_ROLES)
    if owner is None or (holder.piles_up and holder.level <= owner) or holder.has_role("node"):
        return False
    names = [hop.text for hop in holder.path.hops[owner + 1 :] if hop.via is EdgeKind.ATTRIBUTE]
    if holder.path.hops[owner].role == "optimizer":
        return names[:1] == ["state"]
    return names[-1:] == ["grad"] and set(names[:-1]) <= set(MODULE_TABLES)


def _expected_without_scans(
    run: RunIndex, growing: dict[int, Growth], loop: Frame, total: int
) -> Reason | None:
    """With no holder to judge by, growth in a mere loop is a leak only in the plainest case."""
    trace = run.trace
    sites = [trace.sites[site] for site in growing]
    if sum(max(site.live_bytes, site.bytes_at_refusal) for site in sites) < total * _STILL_THERE:
        return Reason("given-back-before-dump")
    busy = sites + [site for site in trace.sites if site.calls > site.live_blocks]
    if not any(_runs_in_module(site) or "forward method" in site.roles for site in busy):
        return Reason("no-model")
    if not trace.is_users(loop.file):
        return Reason("library-loop", loop.function)
    if all(map(_runs_in_module, sites)) and not any(g.gains_blocks for g in growing.values()):
        return Reason("model-cache")
    return None


def _expected_reason(
    run: RunIndex, attribution: Attribution, span: StepRange, rate: float, total: int
) -> Reason | None:
    """Returns a reason to think that this growth is intended, such as a deque's maxlen.

    None means that none was found, not that it is a leak.
    """
    holder, timeline = attribution.holder, run.timeline
    if holder and holder.bound:
        device = run.device_of(next(iter(attribution.parts)))
        steps_to_fill = holder.bound / (holder.items_per_step or 1) - timeline.steps[-1]
        if steps_to_fill <= (steps_left(run.trace, device, rate) or 0):
            return Reason("bounded", count=holder.bound)
    trace = run.trace
    refusal = trace.refusals.get(run.device_of(next(iter(attribution.parts))))
    if trace.info.failure and refusal and timeline.samples[span.end - 1].time_ns <= refusal.time_ns:
        at_failure = sum(
            trace.sites[site].bytes_at_refusal * part for site, part in attribution.parts.items()
        )
        if at_failure < total * _STILL_THERE:
            return Reason("given-back-at-failure")
    finished = trace.ended_normally
    if holder and finished and run.belongs_to_library(holder):
        return Reason("scoped", holder.root.text)
    if timeline.samples[span.end - 1].kind is not StepKind.LOOP:
        return None
    sites = [trace.sites[site] for site in attribution.parts]
    if holder and any(is_inside_module(s, holder.root.file, holder.root.text) for s in sites):
        return Reason("one-forward-pass")
    if timeline.trains_after(span):
        return Reason("between-steps")
    keeps_graph = holder is not None and holder.has_role("node")
    is_output = any(map(_runs_in_module, sites))
    # What a model itself extends, and hands back at each call, is a cache of past keys and values.
    is_local = holder is not None and holder.root.via is EdgeKind.FRAME and not holder.piles_up
    if holder and finished and is_local and is_output and not keeps_graph:
        return Reason("scoped", holder.root.text)
    loop = timeline.samples[span.end - 1].loop
    librarys_loop = loop.file if loop and not trace.is_users(loop.file) else ""
    if holder and finished and not keeps_graph and holder.is_owned_by_package_of(librarys_loop):
        return Reason("library-results")
    if span.end < len(timeline.samples) and not (keeps_graph or is_output):
        return Reason("loop-ended")
    return None


def _observe(
    run: RunIndex,
    space: Space,
    span: StepRange,
    growing: dict[int, Growth],
    attribution: Attribution,
) -> Observation | None:
    rate = sum(growing[site].trend.per_step * part for site, part in attribution.parts.items())
    sites = {
        site: round(growing[site].series.bytes_at(span.end - 1) * part)
        for site, part in attribution.parts.items()
    }
    total = sum(sites.values())
    # A loop that gives back what it collects is healthy, unless it collects graphs or dies.
    keeps_graph = attribution.holder is not None and attribution.holder.has_role("node")
    ended_normally = run.trace.ended_normally or span.end < len(run.timeline.samples)
    if total < _SMALLEST_NOTE or (span.one_loop and ended_normally and not keeps_graph):
        return None
    if attribution.holder and is_training_state(attribution.holder):
        return None
    serious = total >= _LARGE or (total >= _SMALLEST_PROBLEM and rate >= _SLOWEST_PROBLEM)
    reason = _expected_reason(run, attribution, span, rate, total)
    if not run.trace.knows.holders and (loop := run.timeline.samples[span.end - 1].loop):
        reason = reason or _expected_without_scans(run, growing, loop, total)
    if reason and reason.id == "between-steps" and keeps_graph and not serious:
        return None
    return Observation(
        subject="tensors",
        severity="problem" if serious and not reason else "note",
        device=space.device,
        bytes=total,
        bytes_per_step=rate,
        sites=sites,
        holder=attribution.holder,
        reason=reason,
    )


def _is_offset(run: RunIndex, space: Space, span: StepRange, growing: dict[int, Growth]) -> bool:
    """Whether other sites shrink as these grow, as when new entries push old ones out."""
    timeline, last = run.timeline, span.end - 1
    start = min(growth.trend.start for growth in growing.values())
    start += (last - start) // 3
    released = sum(
        series.bytes_at(start) - series.bytes_at(last)
        for site, series in timeline.sites_in(space).items()
        if site not in growing and series.trend(start, span.end, falling=True)
    )
    return released * 2 > sum(growth.gain(start, last) for growth in growing.values())


def tensor_growth(run: RunIndex) -> Iterator[Observation]:
    for space in run.trace.peaks:
        claimed: set[int] = set()
        for span in run.timeline.ranges() if space.holds_tensors else ():
            growing = growing_sites(run.timeline, space, span)
            growing = _without_changing_shapes(run, growing, span.end - 1)
            growing |= _scattered_growth(run, space, span)
            growing = {site: growth for site, growth in growing.items() if site not in claimed}
            if not growing or _is_offset(run, space, span, growing):
                continue
            claimed.update(growing, *(growth.summed_sites for growth in growing.values()))
            start = min(growth.trend.start for growth in growing.values())
            if span.one_loop and not run.has_scan_between(start, span.end):
                start = run.timeline.first_of_loop(span)  # its earlier runs did the same
            for attribution in attribute_growth(run, growing, start):
                if seen := _observe(run, space, span, growing, attribution):
                    yield seen
