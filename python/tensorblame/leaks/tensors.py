"""Rule: tensor memory that grows from step to step."""

from collections.abc import Iterator

from tensorblame.analysis.growth.attribution import Blame, share_out
from tensorblame.analysis.growth.by_site import Growth, growing_sites
from tensorblame.analysis.growth.timeline import Stretch
from tensorblame.analysis.growth.trend import FEWEST_RISES, Trend, find_trend
from tensorblame.analysis.holders.holder_path import Holding
from tensorblame.analysis.holders.paths import MODULE_ROLES, MODULE_TABLES
from tensorblame.analysis.lines import has_frame, is_inside_module, runs_in_module
from tensorblame.analysis.run_index import Claim, Evidence
from tensorblame.model.scan import Via
from tensorblame.model.trace import Frame, Space, StepKind
from tensorblame.units import KIB, MIB, size

_STILL_THERE = 0.75
_SMALLEST_NOTE = 16 * KIB
# Slower growth, such as a list of scalars, is a problem only once it has added up.
_SLOWEST_PROBLEM, _SMALLEST_PROBLEM, _LARGE = 8 * KIB, 128 * KIB, 64 * MIB
_BETWEEN_STEPS = "in one loop between training steps"


def _scattered_growth(evidence: Evidence, space: Space, stretch: Stretch) -> dict[int, Growth]:
    """Growth in which each step leaves memory at a new site, as generated code does."""
    timeline, last = evidence.timeline, stretch.end - 1
    trend = find_trend(timeline.steps[: stretch.end], timeline.total(space)[: stretch.end])
    if not trend or stretch.one_loop:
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
    evidence: Evidence, growing: dict[int, Growth], last: int
) -> dict[int, Growth]:
    """A block that is replaced by a larger one at each step is either being appended to, or just
    follows the size of the batch. In the second case the step's temporaries grow with it."""
    replaced = [growth for growth in growing.values() if not growth.gains_blocks]
    if not replaced:
        return growing
    start = min(growth.trend.start for growth in replaced)
    middle = (start + last) // 2
    allocated = evidence.timeline.bytes_allocated_per_step
    explained = sum(growth.gain(start, last) for growth in replaced) / 2
    others_are_flat = allocated(middle, last) - allocated(start, middle) < explained * 1.25

    def joins_with_padding(index: int, frame: Frame) -> bool:
        """Such a function concatenates where it can, and else copies into a larger block."""
        is_own_function = growing[index].relay or not evidence.trace.is_users(frame.file)
        in_model = runs_in_module(evidence.trace.sites[index])
        return (
            bool(is_own_function) and not in_model and evidence.code.is_in_joining_function(frame)
        )

    def accumulates(index: int) -> bool:
        site = evidence.trace.sites[index]
        if has_frame(site, "/torch/utils/data/"):  # which stacks each batch afresh
            return False
        frame = site.stack
        joins = evidence.code.joins_tensors(frame) if frame else None
        if frame and (joins or joins_with_padding(index, frame)):
            return others_are_flat or evidence.code.extends_itself(frame)
        return joins is None and others_are_flat and len(replaced) <= 2

    return {site: g for site, g in growing.items() if g.gains_blocks or accumulates(site)}


def is_training_state(holding: Holding) -> bool:
    """Gradients and optimizer state are bounded, unless there are ever more models."""
    owner = holding.path.first_level("optimizer", *MODULE_ROLES)
    if owner is None or (holding.piles_up and holding.level <= owner) or holding.has_role("node"):
        return False
    names = [hop.text for hop in holding.path.hops[owner + 1 :] if hop.via is Via.ATTRIBUTE]
    if holding.path.hops[owner].role == "optimizer":
        return names[:1] == ["state"]
    return names[-1:] == ["grad"] and set(names[:-1]) <= set(MODULE_TABLES)


def _doubt_without_scans(
    evidence: Evidence, growing: dict[int, Growth], loop: Frame, total: int
) -> str | None:
    """With no holder to judge by, growth in a mere loop is a leak only in the plainest case."""
    trace = evidence.trace
    sites = [trace.sites[site] for site in growing]
    if sum(max(site.live_bytes, site.bytes_at_refusal) for site in sites) < total * _STILL_THERE:
        return "but it was given back before the dump"
    busy = sites + [site for site in trace.sites if site.calls > site.live_blocks]
    if not any(runs_in_module(site) or has_frame(site, "", "forward") for site in busy):
        return "in a loop that runs no model"
    if not trace.is_users(loop.file):
        return f"in a loop of a library's {loop.function}()"
    if all(map(runs_in_module, sites)) and not any(g.gains_blocks for g in growing.values()):
        return "in tensors that the model extends, as it would a cache of keys and values"
    return None


def _excuse(
    evidence: Evidence, blame: Blame, stretch: Stretch, rate: float, total: int
) -> str | None:
    """Why growth that is real may still be what the program means to do."""
    holding, timeline = blame.holding, evidence.timeline
    if holding and holding.bound:
        device = evidence.device_of(next(iter(blame.parts)))
        steps_to_fill = holding.bound / (holding.items_per_step or 1) - timeline.steps[-1]
        if steps_to_fill <= (evidence.steps_left(device, rate) or 0):
            return f"it will stop at {holding.bound:,} items"
    trace = evidence.trace
    refusal = trace.refusals.get(evidence.device_of(next(iter(blame.parts))))
    if (
        trace.info.failure
        and refusal
        and timeline.samples[stretch.end - 1].time_ns <= refusal.time_ns
    ):
        at_failure = sum(
            trace.sites[site].bytes_at_refusal * part for site, part in blame.parts.items()
        )
        if at_failure < total * _STILL_THERE:
            return "but it had been given back when memory ran out"
    finished = trace.came_through
    if holding and finished and evidence.belongs_to_library(holding):
        return f"only while {holding.root.text}() runs"
    if timeline.samples[stretch.end - 1].kind is not StepKind.LOOP:
        return None
    sites = [trace.sites[site] for site in blame.parts]
    if holding and any(is_inside_module(s, holding.root.file, holding.root.text) for s in sites):
        return "within one forward pass"
    if timeline.trains_after(stretch):
        return _BETWEEN_STEPS
    keeps_graph = holding is not None and holding.has_role("node")
    is_output = any(map(runs_in_module, sites))
    # What a model itself extends, and hands back at each call, is a cache of past keys and values.
    is_local = holding is not None and holding.root.via is Via.FRAME and not holding.piles_up
    if holding and finished and is_local and is_output and not keeps_graph:
        return f"only while {holding.root.text}() runs"
    loop = timeline.samples[stretch.end - 1].loop
    librarys_loop = loop.file if loop and not trace.is_users(loop.file) else ""
    if holding and finished and not keeps_graph and holding.is_owned_by_package_of(librarys_loop):
        return "in the results of a library's loop that has ended"
    if stretch.end < len(timeline.samples) and not (keeps_graph or is_output):
        return "in a loop that has ended"
    return None


def _claim(
    evidence: Evidence, space: Space, stretch: Stretch, growing: dict[int, Growth], blame: Blame
) -> Claim | None:
    rate = sum(growing[site].trend.per_step * part for site, part in blame.parts.items())
    sites = {
        site: round(growing[site].series.bytes_at(stretch.end - 1) * part)
        for site, part in blame.parts.items()
    }
    total = sum(sites.values())
    # A loop that gives back what it collects is healthy, unless it collects graphs or dies.
    keeps_graph = blame.holding is not None and blame.holding.has_role("node")
    came_through = evidence.trace.came_through or stretch.end < len(evidence.timeline.samples)
    if total < _SMALLEST_NOTE or (stretch.one_loop and came_through and not keeps_graph):
        return None
    if blame.holding and is_training_state(blame.holding):
        return None
    serious = total >= _LARGE or (total >= _SMALLEST_PROBLEM and rate >= _SLOWEST_PROBLEM)
    excuse = _excuse(evidence, blame, stretch, rate, total)
    if evidence.trace.is_snapshot and (loop := evidence.timeline.samples[stretch.end - 1].loop):
        excuse = excuse or _doubt_without_scans(evidence, growing, loop, total)
    summary = f"{space.device} grows {size(rate)} a step: {size(total)} so far"
    claim = evidence.claim(
        blame.holding,
        severity="problem" if serious and not excuse else "note",
        device=space.device,
        summary=f"{summary}, {excuse}" if excuse else summary,
        size=total,
        per_step=rate,
        sites=sites,
    )
    if excuse == _BETWEEN_STEPS and keeps_graph:  # as an episode's log-probabilities do
        fix = (
            f"If a later backward() uses these graphs, they must stay. If not: {claim.finding.fix}"
        )
        return claim.amended(fix=fix) if serious else None
    return claim


def _is_offset(
    evidence: Evidence, space: Space, stretch: Stretch, growing: dict[int, Growth]
) -> bool:
    """Whether other sites shrink as these grow, as when new entries push old ones out."""
    timeline, last = evidence.timeline, stretch.end - 1
    start = min(growth.trend.start for growth in growing.values())
    start += (last - start) // 3
    released = sum(
        series.bytes_at(start) - series.bytes_at(last)
        for site, series in timeline.sites_in(space).items()
        if site not in growing and series.trend(start, stretch.end, falling=True)
    )
    return released * 2 > sum(growth.gain(start, last) for growth in growing.values())


def tensor_growth(evidence: Evidence) -> Iterator[Claim]:
    for space in evidence.trace.peaks:
        claimed: set[int] = set()
        for stretch in evidence.timeline.stretches() if space.holds_tensors else ():
            growing = growing_sites(evidence.timeline, space, stretch)
            growing = _without_changing_shapes(evidence, growing, stretch.end - 1)
            growing |= _scattered_growth(evidence, space, stretch)
            growing = {site: growth for site, growth in growing.items() if site not in claimed}
            if not growing or _is_offset(evidence, space, stretch, growing):
                continue
            claimed.update(growing, *(growth.relay for growth in growing.values()))
            start = min(growth.trend.start for growth in growing.values())
            if stretch.one_loop and not evidence.has_scan_between(start, stretch.end):
                start = evidence.timeline.first_of_loop(stretch)  # its earlier runs did the same
            for blame in share_out(evidence, growing, start):
                if claim := _claim(evidence, space, stretch, growing, blame):
                    yield claim
