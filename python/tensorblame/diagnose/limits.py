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
from tensorblame.model.diagnosis import Finding, is_leak
from tensorblame.model.limits import Limit
from tensorblame.model.trace import Trace
from tensorblame.units import MIB

FEWEST_STEPS = 10  # by then there are three scans, without which only tensors are seen to grow
_TRAINING = {"backward", "optimizer"}  # their tensors come in stages as layers are unfrozen
_TELLING_RISES = 3
_TELLING_SHARE = 0.1  # of the peak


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


def _young_growth(run: RunIndex) -> Iterator[Limit]:
    """Such as a copy of the weights for each of a few epochs, or a short last validation."""
    trace = run.trace
    for space, peak in trace.peaks.items():
        gains: Counter[int] = Counter()
        for site, series in run.timeline.sites_in(space).items():
            rises = _last_rises(series) if space.holds_tensors else 0
            is_young = _TELLING_RISES <= rises < FEWEST_RISES
            if is_young and not trace.sites[site].roles & _TRAINING:
                gains[site] = series.bytes[-1] - series.bytes[-1 - rises]
        if gains.total() >= max(peak.bytes * _TELLING_SHARE, MIB):
            line = "".join(map(file_and_line, allocations(trace, gains)[:1]))
            yield Limit("young-growth", space.device, gains.total(), detail=line)


def doubts(run: RunIndex, findings: Sequence[Finding]) -> Iterator[Limit]:
    """The reasons why growth may have gone unseen, besides damage and faults."""
    trace = run.trace
    has_trend, too_few = len(trace.samples) > FEWEST_RISES, Limit("too-few-steps", "", trace.steps)
    if not trace.knows.holders:  # then a trend in the tensors is all that could be seen
        if not has_trend:
            yield too_few if trace.samples else Limit("no-steps")
    elif not trace.info.torch:
        if not (trace.damage or trace.info.had_fault):
            yield Limit("no-torch")
    elif not has_trend or trace.steps < FEWEST_STEPS:
        if not trace.info.failure:
            uncounted = Limit("steps-not-counted", "", trace.steps, FEWEST_STEPS)
            yield too_few if trace.ended == "error" else uncounted
    elif not (trace.scans or trace.damage or trace.info.had_fault):
        yield Limit("never-scanned")
    elif not any(map(is_leak, findings)):
        yield from _young_growth(run)
        if unscanned := unscanned_growth(run, findings):
            yield Limit("unscanned-growth", amount=unscanned)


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
    scans = trace.scans[-SCANS_COMPARED:]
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
