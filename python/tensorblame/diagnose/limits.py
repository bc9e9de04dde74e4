"""What a run cannot show. While there is a doubt, no verdict is `healthy`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tensorblame.analysis.devices import partial_gpu_times
from tensorblame.analysis.growth.by_scan import SCANS_COMPARED
from tensorblame.analysis.growth.series import Series
from tensorblame.analysis.growth.trend import FEWEST_RISES
from tensorblame.analysis.lines import allocations, file_and_line
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks.host import unscanned_growth
from tensorblame.model.diagnosis import Finding
from tensorblame.model.frame_roles import StackRoles
from tensorblame.model.gravity import is_leak
from tensorblame.model.trace import Trace
from tensorblame.units import MIB, counted, size

FEWEST_STEPS = 10  # by then there are three scans, without which only tensors are seen to grow
_TRAINING = {"backward", "optimizer"}  # their tensors come in stages as layers are unfrozen
_TELLING_RISES = 3
_TELLING_SHARE = 0.1  # of the peak


def _too_few_steps(trace: Trace) -> str:
    return f"With {counted(trace.steps, 'step')}, a leak cannot be told from warm-up."


def _last_rises(series: Series) -> int:
    """How many of its latest changes added blocks, if the next such would not be overdue."""
    rises = 0
    if series.blocks[-1] <= max(series.blocks[:-1]):  # it has been here before, and gone down
        return 0
    while rises < series.change_count and series.blocks[-rises - 1] > series.blocks[-rises - 2]:
        rises += 1
    steps = [series.steps[sample] for sample in series.samples[len(series.samples) - rises :]]
    waits = [after - before for before, after in pairwise(steps)]
    return rises if waits and series.steps[-1] - steps[-1] <= max(waits) else 0


def _young_growth(run: RunIndex) -> Iterator[str]:
    """Such as a copy of the weights for each of a few epochs, or a short last validation."""
    trace, roles = run.trace, StackRoles()
    for space, peak in trace.peaks.items():
        gains: Counter[int] = Counter()
        for site, series in run.timeline.sites_in(space).items():
            rises = _last_rises(series) if space.holds_tensors else 0
            is_young = _TELLING_RISES <= rises < FEWEST_RISES
            if is_young and not roles.of(trace.sites[site].stack) & _TRAINING:
                gains[site] = series.bytes[-1] - series.bytes[-1 - rises]
        if gains.total() >= max(peak.bytes * _TELLING_SHARE, MIB):
            lines = [f" from {file_and_line(at)}" for at in allocations(trace, gains)]
            yield (
                f"Tensors{''.join(lines[:1])} have been piling up on {space.device}, by "
                f"{size(gains.total())} so far, but in too few rises to tell a leak. Run it longer."
            )


def doubts(run: RunIndex, findings: Sequence[Finding]) -> Iterator[str]:
    """The reasons why growth may have gone unseen, besides damage and faults."""
    trace = run.trace
    has_trend = len(trace.samples) > FEWEST_RISES
    if trace.is_snapshot:
        if not trace.samples:
            yield "No steps were found in it, so it cannot show whether memory grows."
        elif not has_trend:
            yield _too_few_steps(trace)
    elif not trace.info.torch:
        if not (trace.damage or trace.info.had_fault):
            yield "The program did not import torch, so nothing was recorded."
    elif not has_trend or trace.steps < FEWEST_STEPS:
        if trace.ended == "error" and not trace.info.failure:
            yield _too_few_steps(trace)
        elif not trace.info.failure:
            yield (
                f"{_too_few_steps(trace)} Run at least {FEWEST_STEPS}, and if they are not "
                "counted, mark them with @tensorblame.step."
            )
    elif not (trace.scans or trace.damage or trace.info.had_fault):
        yield "The heap was never scanned, so only tensors could be seen to grow."
    elif not any(map(is_leak, findings)):
        yield from _young_growth(run)
        if unscanned := unscanned_growth(run):
            yield (
                f"Host memory has risen by {size(unscanned)} besides tensors, and the scans saw "
                "too little to tell why."
            )


def _snapshot_limits(trace: Trace) -> Iterator[str]:
    yield (
        "A PyTorch snapshot has only the CUDA allocator's blocks, sorted here by their stacks. To "
        "see what holds them, record the job with `tensorblame run SCRIPT`."
    )
    if trace.refusals:
        if all(map(trace.goes_on_after, trace.refusals.values())):
            yield f"The program caught the error, and went on to step {trace.steps:,}."
        yield (
            "It has neither the device's size, nor other processes, nor a cap on this one. "
            "`tensorblame explain` reads those from the error's text."
        )


def _partial_scan(trace: Trace) -> Iterator[str]:
    """Of the scans that a finding rests on. A large heap alone is no news."""
    for scan in reversed(trace.scans[-SCANS_COMPARED:]):
        gaps, missed = [], sum(amount for _, amount in scan.missed)
        if scan.estimated_bytes >= MIB:
            gaps.append("took a sample of each large container, so their sizes are estimates")
        if scan.is_cut_short:
            gaps.append("left out the objects that lie deepest")
        if missed >= MIB:
            gaps.append(f"found no holder for {size(missed)} of tensors")
        if gaps or scan.was_short_of_memory:
            cause = "Memory was short" if scan.was_short_of_memory else "The heap is large"
            gaps.append("did not look for garbage or for what only C code holds")
            yield f"{cause}, so a scan covered part of it. It {'; '.join(gaps)}."
            return


def standing_limits(trace: Trace) -> list[str]:
    """Those that hold whatever was found."""
    of_snapshot = _snapshot_limits(trace) if trace.is_snapshot else ()
    partial = [*_partial_scan(trace), *partial_gpu_times(trace)]
    return [*trace.damage, *of_snapshot, *trace.info.limits, *partial]
