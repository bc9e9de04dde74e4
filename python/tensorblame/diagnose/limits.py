"""What a run cannot show. While there is a doubt, no verdict is `healthy`."""

from collections.abc import Iterator

from tensorblame.analysis.devices import partial_gpu_times
from tensorblame.leaks.thresholds import FEWEST_LEVELS, FEWEST_SCANS, FEWEST_STEPS, SIZES
from tensorblame.model.limits import Limit
from tensorblame.model.trace import Trace
from tensorblame.units import MIB


def doubts(trace: Trace) -> Iterator[Limit]:
    """The reasons why growth may have gone unseen, besides damage and faults."""
    has_trend = len(trace.samples) > FEWEST_LEVELS + 1
    too_few = Limit("too-few-steps", "", trace.steps)
    if trace.info.is_attached:
        yield Limit("attached", amount=trace.steps)
    elif not trace.knows.holders:  # then a trend in the tensors is all that could be seen
        if not has_trend:
            yield too_few if trace.samples else Limit("no-steps")
    elif not trace.info.torch:
        if not (trace.damage or trace.info.had_fault):
            yield Limit("no-torch")
    elif not has_trend or trace.steps < FEWEST_STEPS:
        if not trace.info.failure:
            uncounted = Limit("steps-not-counted", "", trace.steps, FEWEST_STEPS)
            yield too_few if trace.ended == "error" else uncounted
    elif not (trace.scans or trace.damage or trace.info.had_fault or trace.info.awaits_growth):
        yield Limit("never-scanned")


def growth_before_scans(trace: Trace) -> Iterator[Limit]:
    """For a child with no finding of growth, though its heap had grown and has not stopped."""
    levels = [scan.host.allocated or 0 for scan in trace.scans]
    if before := trace.info.rise_before_scans:
        gained = before + (levels[-1] - levels[0] if levels else 0)
        has_stopped = len(levels) >= FEWEST_SCANS and levels[-1] - levels[-FEWEST_SCANS] < MIB
        if gained >= SIZES["workers"].smallest and not has_stopped:
            yield Limit("grew-before-scans", amount=gained, total=trace.steps)


def _limits_of_source(trace: Trace) -> Iterator[Limit]:
    if not trace.knows.holders:
        yield Limit("no-holders")
    refusals = trace.refusals.values()
    if refusals and not trace.knows.ending and all(map(trace.goes_on_after, refusals)):
        yield Limit("error-caught", amount=trace.steps)
    if refusals and not trace.knows.whole_device:
        yield Limit("no-device-size")


def _limits_of_scans(trace: Trace) -> Iterator[Limit]:
    """Of those that a finding rests on. A large heap alone is no news."""
    scans = trace.scans[-FEWEST_SCANS:]
    if any(scan.was_short_of_memory for scan in scans):
        yield Limit("scan-short-of-memory")
    elif any(scan.is_cut_short for scan in scans):
        yield Limit("scan-cut-short")
    if any(scan.estimated_bytes >= MIB for scan in scans):
        yield Limit("scan-sampled")
    if scans and (missed := sum(amount for _, amount in scans[-1].missed)) >= MIB:
        yield Limit("scan-missed", amount=missed)


def standing_limits(trace: Trace) -> list[Limit]:
    """Those that hold whatever was found."""
    partial = [*_limits_of_scans(trace), *partial_gpu_times(trace)]
    return [*trace.damage, *_limits_of_source(trace), *trace.info.limits, *partial]
