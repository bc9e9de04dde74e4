"""Fills in a Budget from a recording or a snapshot."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensorblame.analysis.lines import places
from tensorblame.analysis.observation import Candidate
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Composition, Finding
from tensorblame.model.run_info import DeviceUsage, Failure
from tensorblame.model.trace import Refusal, Trace, tensor_space
from tensorblame.oom.budget import (
    LARGE_SHARE,
    SEGMENT,
    TELLING_SHARE,
    Budget,
    FreeBlocks,
    Held,
    Platform,
)
from tensorblame.oom.failed_step import failed_step
from tensorblame.oom.rerun import rerun
from tensorblame.oom.step import Step


def _on_host(trace: Trace, failure: Failure, request: int | None, live: int) -> Budget:
    """A limit on the address space counts if the request would have been met without it. A
    MemoryError does not give its request."""
    total, free = trace.info.capacities.get("cpu", 0), failure.host_available
    used, limit = failure.address_space or (0, 0)
    is_in_the_way = used > limit * (1 - LARGE_SHARE) if request is None else request < (free or 0)
    if limit and is_in_the_way:
        # The error may have freed some as it unwound.
        total, free = min(limit, total), min(max(limit - used, 0), request or limit)
    return Budget(
        requested=request,
        total=total,
        allocated=live,
        free=free,
        is_host=True,
        address_limit=limit if limit and is_in_the_way else None,
    )


def _free_blocks(usage: DeviceUsage, live: int, request: int | None) -> FreeBlocks | None:
    """None also if the failing operation had let go of much before the map could be read."""
    if not usage.knows_blocks or live - usage.allocated >= max((request or 0) // 2, SEGMENT):
        return None
    segments = (each for each in usage.segments if each.merged == 1 and not each.is_private)
    ends = (block for segment in segments for block in segment.blocks[-1:])
    in_ends = sum(block.size for block in ends if block.state == "free" and block.size < SEGMENT)
    return FreeBlocks(usage.largest_free_block, usage.free_in_whole_pages + in_ends)


def _idle_devices(trace: Trace, device: str) -> dict[str, int]:
    """To a rank, the GPUs of the other ranks look unused."""
    if not trace.knows.whole_device or trace.info.rank is not None:
        return {}
    return {
        name: usage.free
        for name, usage in trace.info.usage_at_refusal.items()
        if name != device and usage.free and usage.free > (1 - TELLING_SHARE) * usage.total
        if not any("replica" in site.roles for site in trace.sites if site.space.device == name)
    }


def _on_gpu(trace: Trace, failure: Failure, device: str, request: int | None, live: int) -> Budget:
    usage = trace.info.usage_at_refusal.get(device)
    usage = usage or DeviceUsage(trace.info.capacities.get(device, 0), live, live)
    if request is None:
        live = min(trace.peak_bytes(tensor_space(device)), usage.allocated)
    others = usage.other_processes or {}
    return Budget(
        requested=request,
        total=usage.total,
        allocated=live + usage.private_pools,
        cached=max(usage.reserved - live - usage.private_pools, 0),
        free=usage.free,
        idle_in_pools=usage.private_pools,
        free_blocks=_free_blocks(usage, live, request),
        cap=usage.cap,
        may_hide_cap=not trace.knows.whole_device or not (usage.knows_cap or request is None),
        knows_whole_device=trace.knows.whole_device,
        own_use=usage.own,
        libraries=usage.outside,
        others=others,
        hidden_others=max((usage.used_by_others or 0) - sum(others.values()), 0),
        idle_devices=_idle_devices(trace, device),
        platform=Platform(
            expandable="on" if usage.expandable else "off",
            driver_problems=failure.driver_problems,
            host_available=failure.host_available,
        ),
    )


def _was_there(finding: Finding, composition: Composition) -> bool:
    """Growth that came after the refusal did not cause it."""
    held = sum(at.bytes for at in composition.lines if (at.file, at.line) in places(finding))
    return held * 2 >= finding.bytes


def _held(problems: Iterable[Candidate]) -> list[Held]:
    return [
        Held(one.finding.holder or "", one.finding.bytes, one.finding.bytes_per_step or 0, one.fix)
        for one in problems
    ]


def _is_of_generation(candidate: Candidate) -> bool:
    return any(remedy.action == "shorten-generation" for remedy in candidate.fix)


def _with_generation(step: Step, found: Iterable[Candidate]) -> Step:
    """What generate() keeps for each token is no leak: it ends with the call."""
    if not (kept := sum(one.finding.bytes for one in found if _is_of_generation(one))):
        return step
    return replace(step, scaling={"kept by generate()": kept, **step.scaling})


def budget_of(
    run: RunIndex,
    failure: Failure,
    candidates: Sequence[Candidate],
    device: str,
    refusal: Refusal | None,
    composition: Composition,
) -> Budget:
    trace, request = run.trace, refusal.size if refusal else None
    live = sum(composition.categories.values())
    if device == "cpu":
        budget = _on_host(trace, failure, request, live)
    else:
        budget = _on_gpu(trace, failure, device, request, live)
    here = (one for one in candidates if one.finding.device == device)
    problems = [one for one in here if one.finding.severity == "problem"]
    if refusal and trace.goes_on_after(refusal):
        problems = [one for one in problems if _was_there(one.finding, composition)]
    if failure.is_kill:  # no request says how much was lacking, and all of the process counted
        resident = max((sample.host_bytes for sample in trace.samples[-1:]), default=0)
        problems = [one for one in problems if one.finding.bytes >= TELLING_SHARE * resident]
    step = failed_step(run, device, refusal, composition) if refusal else Step()
    if step.is_generation:
        step = _with_generation(step, (one for one in candidates if one.finding.device == device))
    steady = (one for one in problems if one.finding.bytes_per_step is None)
    budget = replace(
        budget,
        knows_holders=trace.knows.holders,
        has_garbage=any(one.finding.kind == "cycle" for one in problems),
        leaks=_held(one for one in problems if one.finding.bytes_per_step),
        retained=_held(one for one in steady if not one.observation.unregistered),
        step=step,
    )
    if budget.would_make_room(budget.leaks) or budget.would_make_room(budget.retained):
        return budget  # the cause is known, and the replay of a long run takes seconds
    return replace(budget, rerun=rerun(trace, device, budget))
