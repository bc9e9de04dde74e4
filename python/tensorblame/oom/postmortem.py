"""Puts a post-mortem together: the cause, where it happened, and what else would help."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tensorblame.analysis.holders.inventory import Entry, inventory
from tensorblame.analysis.lines import users_frame
from tensorblame.analysis.observation import Candidate
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Allocation, Cause
from tensorblame.model.remedies import Remedy
from tensorblame.model.run_info import Failure
from tensorblame.model.trace import Refusal
from tensorblame.oom.causes import Basis, Verdict, classify
from tensorblame.oom.failed_device import failed_device
from tensorblame.oom.state import TELLING_SHARE, OomState, state_at_failure

_FEWEST_SAMPLES = 8
_MOST_HOLDERS = 3


@dataclass(frozen=True)
class PostMortem:
    failure: Failure
    verdict: Verdict
    state: OomState | None = None  # None if the device is not known
    requested_at: Allocation | None = None
    largest_holders: Sequence[Entry] = ()


def _general_advice(state: OomState, cause: Cause) -> Iterator[Remedy]:
    if state.device == "cpu" or cause in ("unknown", "free-but-refused"):
        return
    for name, usage in state.other_devices.items():
        free, is_unused = usage.free or 0, usage.allocated < TELLING_SHARE * usage.total
        if is_unused and free > max(state.room, state.needed) * (1 + TELLING_SHARE):
            yield Remedy("use-roomier-device", name, amount=free)
        elif is_unused and free > (1 - TELLING_SHARE) * usage.total:
            yield Remedy("use-idle-device", name)
    if state.request:
        has_garbage = any(one.finding.kind == "cycle" for one in state.problems)
        may_have_garbage = has_garbage or not state.knows.holders
        yield Remedy("emptying-useless" if may_have_garbage else "collecting-useless")


def _growing_batches(run: RunIndex) -> Iterator[Remedy]:
    timeline = run.timeline
    last = len(timeline.samples) - 1
    if last >= _FEWEST_SAMPLES and timeline.samples[1].kind is timeline.samples[last].kind:
        quarters = [last * part // 4 for part in range(5)]
        rates = [timeline.bytes_allocated_per_step(*span) for span in pairwise(quarters)]
        if all(0 < before * 1.1 < after for before, after in pairwise(rates)):
            yield Remedy("bound-batch-size", ratio=rates[-1] / rates[0])


def _requested_at(run: RunIndex, refusal: Refusal) -> Allocation | None:
    site = run.trace.sites[refusal.site]
    if not (frame := users_frame(run.trace, site)):
        return None
    source = run.trace.sources.line(frame.file, frame.line)
    return Allocation(frame.file, frame.line, frame.function, source, refusal.size, site.module)


def _largest_holders(run: RunIndex, state: OomState, refusal: Refusal | None) -> list[Entry]:
    view = run.view_at_failure(refusal)
    entries = inventory(view.scan, run.device_of) if view else []
    here = [entry for entry in entries if entry.device == state.device]
    return [entry for entry in here[:_MOST_HOLDERS] if entry.bytes * 20 > state.live]


def unexplained(failure: Failure, basis: Basis) -> PostMortem:
    return PostMortem(failure, Verdict("unknown", basis, [Remedy("explain-error")]))


def post_mortem(run: RunIndex, failure: Failure, candidates: Sequence[Candidate]) -> PostMortem:
    device, refusal = failed_device(run.trace, failure)
    if device is None:
        return unexplained(failure, "no device")
    state = state_at_failure(run, failure, candidates, device, refusal)
    verdict = classify(state)
    first = _growing_batches(run) if verdict.cause in ("capacity", "fragmentation") else ()
    advice = [*first, *verdict.advice, *_general_advice(state, verdict.cause)]
    return PostMortem(
        failure,
        replace(verdict, advice=advice),
        state,
        _requested_at(run, refusal) if refusal else None,
        _largest_holders(run, state, refusal),
    )
