"""Each inspector looks at one kind of evidence and gives reasons. None decides, or knows another.

The source can only excuse growth. Where it is missing, what it might have excused is a doubt.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from heapq import nlargest
from itertools import pairwise

from tensorblame.analysis.forecast import steps_left
from tensorblame.analysis.holders.caps import cap_of
from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.triggers import AWAITED, triggers
from tensorblame.analysis.holders.usage import (
    calls_items,
    empties,
    extends_itself,
    feeds_back,
    joins,
)
from tensorblame.analysis.lines import file_and_line, is_inside_module
from tensorblame.analysis.observation import Reason
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks import thresholds as at
from tensorblame.leaks.growth import Growth
from tensorblame.leaks.trend import largest_rise
from tensorblame.model.scan import EdgeKind
from tensorblame.model.trace import Frame, tensor_space


def _shape(case: Growth) -> Iterator[Reason]:
    trend = case.trend
    yield {
        "rising": Reason("steady", count=trend.rise_steps),
        "paused": Reason("paused", count=trend.steps_after),
        "slowing": Reason("slowing"),
        "plateau": Reason("levelled-off"),
        "too short": Reason("too-short", count=trend.levels),
    }[trend.shape]


def _releases(case: Growth) -> Iterator[Reason]:
    """What goes only with its model, as at the end of a fold, grows for that model's whole life."""
    trend, builds = case.trend, case.run.model_builds
    if trend.falls == "never":
        return
    if builds is None:
        yield Reason("may-be-repeated")
    elif builds + 0.5 >= max(trend.climbs, 2):
        yield Reason("with-each-model")
    else:
        yield Reason("sawtooth" if trend.falls == "sawtooth" else "outgrown")


def _refills(case: Growth) -> Iterator[Reason]:
    """A block that has paused but is still made anew at every step is a window that is full."""
    trend, by_site = case.trend, case.run.timeline.by_site
    if case.is_replaced and trend.shape == "paused" and trend.steps_after > at.FEWEST_LEVELS:
        blocks = max(max(by_site[site].blocks) for site in case.seen.sites)
        passes = sum(site.calls for site in case.sites) / blocks
        if abs(passes - (trend.rise_steps + trend.steps_after + 2)) <= 2:
            yield Reason("levelled-off")


def _limits(case: Growth) -> Iterator[Reason]:
    holder, seen, rate = case.holder, case.seen, case.trend.per_step
    if not holder or (holder.has_role("node") and not holder.container):
        return
    box = holder.container
    cap = cap_of(case.usage, box.items // max(box.members, 1) if box else case.trend.levels)
    if bound := holder.bound or (box and cap and cap.counts_items and cap.number):
        items = holder.path.groups[holder.level].members
        item = rate / holder.items_per_step if holder.items_per_step else seen.bytes / items
        room = steps_left(case.run.trace, seen.device, rate)
        fits = room is None or bound * item - seen.bytes <= room * rate
        yield Reason("bounded" if fits else "bound-too-high", count=bound)
    elif cap:
        line = file_and_line(case.run.source.line_of(cap.statement))
        yield Reason("capped" if cap.number else "maybe-capped", line)
    elif holder.capacity and not case.run.source.program.statements:
        yield Reason("capacity-beside", *holder.capacity)


def _training_state(case: Growth) -> Iterator[Reason]:
    """More of it is limited by the parameters, if those stay. Larger blocks follow larger ones."""
    if case.holder and case.holder.is_training_state:
        parameters = case.run.parameters_gained(case.trend.start, case.trend.top)
        if (parameters >= case.trend.gained * at.PASSER_BY) == case.is_replaced:
            yield Reason("training-state")


def _temporaries_grow(case: Growth) -> bool:
    """By more than it takes to make anew, at each step, all the blocks that become larger."""
    timeline, start, top = case.run.timeline, case.trend.start, case.trend.top
    remade = sum(
        (series.bytes_at(top) - series.bytes_at(start)) / 2
        for series in timeline.sites_in(case.sites[0].space).values()
        if abs(series.blocks_at(top) - series.blocks_at(start)) < 2
    )
    early, late = timeline.work_by_half(start, top)
    return late - early > remade * at.MORE_WORK


def _inputs(case: Growth) -> Iterator[Reason]:
    """A block that becomes larger is either being appended to, or follows the size of the batch.
    In the second case the step's temporaries grow with it."""
    if not case.is_replaced or (case.holder and case.holder.is_training_state):
        return
    site, program = case.sites[0], case.run.source.program
    stack = [program.at(frame) for frame in site.frames() if "pytorch" not in frame.roles]
    line, roles = next(iter(stack), None), site.stack.roles if site.stack else frozenset()
    if "data loader" in site.roles or roles & {"pytorch", "functional", "optimizer"} == {"pytorch"}:
        yield Reason("follows-input")
    elif _temporaries_grow(case):
        if line and not joins(line):
            yield Reason("follows-input")
        elif not (line and any(map(extends_itself, filter(None, stack)))):
            yield Reason("may-follow-input")
    elif case.holder and case.trend.levels * at.STAGE <= case.trend.rise_steps:
        yield from [Reason("rebuilt")] * (line in case.usage.resets)


def _loops_of(run: RunIndex, frames: Iterable[Frame]) -> list[ast.stmt]:
    """The user's, innermost first."""
    stack = run.source.program.on_stack(frames)
    return [node for each in stack for node in reversed(each.around) if node in each.loops]


def _rounds(run: RunIndex, frames: list[Frame]) -> set[object]:
    """The outer loops, and the classes whose methods a library calls. Only a model that outlasts a
    loop shows that this is an epoch, and not a loop around the whole job."""
    building = (_loops_of(run, run.trace.sites[site].frames()) for site in run.parameter_sites)
    by_library = (
        frame
        for frame, caller in pairwise(frames)
        if not (run.trace.is_users(caller.file) or "pytorch" in caller.roles)
    )
    hooked = {each.scope.owner for each in run.source.program.on_stack(by_library)}
    return {*_loops_of(run, frames)[1:], *hooked}.difference(*building)


def _resets(case: Growth) -> Iterator[Reason]:
    """The source starts it afresh: in each step, after a round, or when something happens."""
    run, trend = case.run, case.trend
    if not (case.holder and (resets := case.usage.resets + case.usage.library_resets)):
        return
    # With no tensor to show where it grows, the busiest line stands for the step.
    sites = case.sites[:1] or nlargest(1, run.trace.sites, key=lambda site: site.calls)
    frames = [frame for site in sites for frame in site.frames()]
    in_one_round = run.has_model and case.end_of_run >= trend.top
    to_come = {AWAITED, *(_rounds(run, frames) if in_one_round else ())}
    # A list that only gains items has had each allocated once.
    times = case.share(lambda site: site.total) / trend.climbs
    is_remade = case.holder.piles_up and times * at.STAGE > trend.rise_steps >= at.FEWEST_STEPS
    for reset in resets:
        found = triggers(case.usage, reset, trend.rise_steps)
        if is_remade and reset in case.usage.resets and found.intersection(_loops_of(run, frames)):
            yield Reason("rebuilt")
        elif found & to_come and empties(reset) and trend.falls != "sawtooth":
            yield Reason("maybe-reset", file_and_line(run.source.line_of(reset)))


def _replacement(case: Growth) -> Iterator[Reason]:
    """New entries may push out old ones that another line made, so that the whole does not grow."""
    total = case.run.timeline.total(tensor_space(case.seen.device))
    rise = largest_rise(total[case.trend.start - 1 : case.trend.top + 2])
    if case.seen.subject == "tensors" and rise < case.trend.gained * at.SHOWS:
        yield Reason("replaces-others")


def _one_call(case: Growth) -> Iterator[Reason]:
    """It is a local of a forward pass, also of one that is called as a plain method."""
    if not (case.holder and (loop := case.loop)):
        return
    at_root = case.holder.root.file, case.holder.root.text
    is_called_directly = "forward method" in loop.roles and at_root == (loop.file, loop.function)
    if is_called_directly or any(is_inside_module(site, *at_root) for site in case.sites):
        yield Reason("one-forward-pass")


def _use_of_results(case: Growth, holder: HolderPath, loop: Frame) -> Reason | None:
    run, root, is_cache = case.run, holder.root, case.is_replaced and case.is_from_model
    librarys_loop = "" if run.trace.is_users(loop.file) else loop.file
    if run.belongs_to_library(holder):
        return Reason("library-cache" if is_cache else "library-results")
    if holder.is_owned_by_package_of(librarys_loop):  # the program may pass a cache to each call
        return Reason("maybe-decoding" if is_cache else "library-results")
    is_passing, program = run.is_passing_call(holder), run.source.program
    if is_passing and (is_cache or run.timeline.has_training):
        return Reason("scoped", root.text)
    is_flat = is_cache and case.sites[0].calls < 2 * case.trend.rise_steps  # one pass a step
    if is_flat and holder.is_variable and loop.function == holder.function:
        statement = program.at(loop)
        return Reason("decoding" if statement and feeds_back(statement) else "maybe-decoding")
    is_comprehension = (root.via, root.type) == (EdgeKind.NATIVE, "list")
    may_be_result = holder.piles_up or is_passing
    uses = case.usage.uses_after(_loops_of(run, [loop]))
    is_used = any(run.timeline.has_training or isinstance(use.node, ast.Return) for use in uses)
    if is_comprehension or (may_be_result and (is_used or case.usage.is_joined)):
        return Reason("used-after-loop")
    if is_passing and not holder.piles_up and holder.is_variable and run.model_builds:
        return Reason("maybe-scoped", root.text)
    return Reason("maybe-results") if may_be_result and not program.statements else None


def _results(case: Growth) -> Iterator[Reason]:
    """What one run of a loop collects is limited by its input, if the loop ends and it is used."""
    timeline, trace, holder, trend = case.run.timeline, case.run.trace, case.holder, case.trend
    if holder and holder.path.hops[holder.level].role == "module" and trace.ended_normally:
        loops = _loops_of(case.run, [frame for site in case.sites[:1] for frame in site.frames()])
        if any(map(calls_items, case.usage.uses_after(loops))):
            yield Reason("used-after-loop")
    end = case.end_of_run
    if not case.loop or end < trend.top or (holder and not holder.has_plain_data):
        return
    later = timeline.steps[-1] - timeline.steps[end]
    enough = max(trend.rise_steps * at.LASTING * case.is_from_model, at.FEWEST_QUIET_STEPS)
    # A line that failed the first time that it ran is not in the loop.
    failed = (trace.sites[refusal.site] for refusal in trace.refusals.values())
    if later >= enough or any(site.calls < 2 and "module call" in site.roles for site in failed):
        yield Reason("loop-ended")
    # If memory ran out inside a library's loop, what it had there counts only by its size.
    is_cut_off = holder and trace.refusals and case.run.belongs_to_library(holder)
    if holder and (later or trace.ended_normally or is_cut_off):
        yield from filter(None, [_use_of_results(case, holder, case.loop)])


def _waste(case: Growth) -> Iterator[Reason]:
    """Only of the blocks at the peak is it known whether a backward pass freed them."""
    holder, trend = case.holder, case.trend
    if not holder or trend.shape == "too short":
        return
    if holder.keeps_more and trend.falls != "sawtooth":
        yield Reason("keeps-more")
    if not holder.has_role("node"):
        return
    freed = case.share(lambda site: site.freed_by_backward)
    unused = case.share(lambda site: site.bytes_at_peak) - freed
    if freed >= at.STILL_THERE:
        yield Reason("awaits-backward")
    elif unused >= at.STILL_THERE and (case.run.trace.ended_normally or trend.falls == "never"):
        yield Reason("keeps-graph")


def _garbage(case: Growth) -> Iterator[Reason]:
    cycle = case.holder.cycle if case.holder and not case.holder.is_cycle_through_view else ()
    if cycle and all(hop.role != "node" for hop in cycle):
        yield Reason("awaits-gc")


def _failure(case: Growth) -> Iterator[Reason]:
    trace, trend = case.run.trace, case.trend
    refusal = trace.refusals.get(case.seen.device) if trace.info.failure else None
    if not refusal or case.seen.subject != "tensors":
        return
    if trace.samples[trend.top].time_ns > refusal.time_ns:
        return
    held = case.share(lambda site: site.bytes_at_refusal)
    live = sum(site.bytes_at_refusal for site in trace.sites if site.space == case.sites[0].space)
    is_new = trend.levels >= at.FEWEST_PASSES and trend.falls != "sawtooth"
    if held < at.STILL_THERE:
        yield Reason("given-back-at-failure")
    elif is_new and min(held, 1) * case.seen.bytes >= live * at.FILLS_DEVICE:
        yield Reason("filled-device")


def _snapshot(case: Growth) -> Iterator[Reason]:
    """With no holder to judge by, growth in a mere loop is a leak only in the plainest case."""
    trace = case.run.trace
    if trace.knows.holders or not case.loop:
        return
    stays = case.share(lambda site: max(site.live_bytes, site.bytes_at_refusal)) >= at.STILL_THERE
    busy = case.sites + [site for site in trace.sites if site.calls > site.live_blocks]
    runs_model = any(site.roles & {"module call", "forward method"} for site in busy)
    is_cache = case.is_replaced and case.is_from_model
    if not (stays and runs_model and trace.is_users(case.loop.file)) or is_cache:
        yield Reason("no-holder")


_INSPECTORS: list[Callable[[Growth], Iterator[Reason]]] = [
    _limits,
    _training_state,
    _inputs,
    _refills,
    _resets,
    _one_call,
    _replacement,
    _failure,
    _waste,
    _releases,
    _results,
    _snapshot,
    _garbage,
    _shape,
]


def inspect(growth: Growth) -> list[Reason]:
    """The order of the reasons only decides which one a summary quotes."""
    return [*growth.seen.reasons, *(one for inspector in _INSPECTORS for one in inspector(growth))]
