"""What a run cannot show. While there is a doubt, no verdict is `healthy`."""

from collections.abc import Iterator
from itertools import pairwise

from tensorblame.diagnose.evidence import Evidence
from tensorblame.diagnose.trend import FEWEST_RISES
from tensorblame.trace.model import StepKind, Trace
from tensorblame.units import MIB, counted, size

FEWEST_STEPS = 10  # by then there are three scans, without which only tensors are seen to grow
_TELLING_SHARE = 0.1  # of the peak


def _too_few_steps(trace: Trace) -> str:
    return f"With {counted(trace.steps, 'step')}, a leak cannot be told from warm-up."


def _growth_in_last_loop(evidence: Evidence) -> Iterator[str]:
    """Such as a short validation after training. Its first passes make one sample together."""
    timeline = evidence.timeline
    start = timeline.start_of_source(len(timeline.samples))
    count = len(timeline.samples) - start
    if not (start and 2 <= count <= FEWEST_RISES and timeline.samples[-1].kind is StepKind.LOOP):
        return
    passes = evidence.trace.steps - timeline.steps[start - 1]
    for space, peak in evidence.trace.peaks.items():
        totals = timeline.total(space)[start:] if space.holds_tensors else [0, 0]
        rate = min(after - before for before, after in pairwise(totals))
        if rate * passes >= max(peak.bytes * _TELLING_SHARE, MIB):
            yield (
                f"Tensors on {space.device} grew by {size(rate)} a pass in the last loop. Its "
                f"{passes:,} passes are too few to tell whether that goes on."
            )


def doubts(evidence: Evidence) -> Iterator[str]:
    """The reasons why growth may have gone unseen, besides damage and faults."""
    trace = evidence.trace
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
        if not trace.info.failure:
            yield (
                f"{_too_few_steps(trace)} Run at least {FEWEST_STEPS}, and if they are not "
                "counted, mark them with @tensorblame.step."
            )
    elif not (trace.scans or trace.damage or trace.info.had_fault):
        yield "The heap was never scanned, so only tensors could be seen to grow."
    else:
        yield from _growth_in_last_loop(evidence)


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


def standing_limits(trace: Trace) -> list[str]:
    """Those that hold whatever was found."""
    of_snapshot = _snapshot_limits(trace) if trace.is_snapshot else ()
    return [*trace.damage, *of_snapshot, *trace.info.limits]
