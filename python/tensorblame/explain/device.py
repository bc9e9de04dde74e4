"""Explains an error from PyTorch's GPU allocator."""

from collections.abc import Iterable, Iterator, Set

from tensorblame.explain.budget import budget_of, own_pid, step_of
from tensorblame.model.diagnosis import OutOfMemory
from tensorblame.model.log import Clue, Form, Message
from tensorblame.model.remedies import Remedy
from tensorblame.oom.budget import Budget
from tensorblame.oom.causes import Basis, Verdict, classify
from tensorblame.oom.remedies import remedies, vendor
from tensorblame.units import size
from tensorblame.wording.oom_causes import word_cause
from tensorblame.wording.remedies import word_remedy

_MORE_THAN_ANY_DEVICE = 1 << 40
_MOST_PROCESSES = 4


def _given_figures(message: Message) -> Iterator[str]:
    figures = {
        "total": message.total,
        "free": message.free,
        "in tensors": message.allocated,
        "reserved but unallocated": message.unallocated,
        "allowed": message.limit,
    }
    if given := [f"{size(count)} {name}" for name, count in figures.items() if count is not None]:
        yield ", ".join(given)


def _accounts(message: Message, budget: Budget) -> Iterator[str]:
    yield f"device: {size(budget.total)}, of which {size(budget.most_free)} free"
    pools = budget.idle_in_pools
    idle = f", of which {size(pools)} idle in private pools" if pools else ""
    yield f"tensors: {size(budget.allocated)}{idle}"
    if budget.cached is not None:
        yield f"reserved but unallocated: {size(budget.cached)}"
    if budget.reserved > budget.total:
        yield "that is more than the device has: some is in host memory, or is not mapped"
    else:
        cache = "the backend's cache, " * budget.platform.is_stream_ordered
        yield f"{cache}context, libraries and other processes: {size(budget.outside)}"
    own = own_pid(message, budget)
    for pid, use in sorted(message.processes, key=lambda process: -process[1])[:_MOST_PROCESSES]:
        yield f"process {pid}: {size(use)}{' (this one, by its size)' * (pid == own)}"
    if budget.cap is not None:
        remark = "" if budget.cap_in_the_way is not None else " (not what refused it)"
        yield f"allowed: {size(budget.cap)}{remark}"


def _answer(
    message: Message, verdict: Verdict, details: Iterable[str], advice: Iterable[Remedy]
) -> OutOfMemory:
    return OutOfMemory(
        device=message.device,
        requested_bytes=message.requested,
        cause=verdict.cause,
        summary=word_cause(verdict),
        details=tuple(details),
        advice=tuple(map(word_remedy, advice)),
    )


def _record_it(clues: Set[Clue]) -> Remedy:
    return Remedy("record-on-linux" if Clue.WINDOWS in clues else "record-it")


def _without_budget(message: Message, clues: Set[Clue]) -> OutOfMemory:
    advice = [_record_it(clues), Remedy("watch-device", other=vendor(message.backend).monitor)]
    step = step_of(message, clues)
    advice += [Remedy("release-earlier-model")] * step.may_follow_a_model
    advice += [Remedy("unburden-first-device")] * step.is_data_parallel
    figures = (message.requested, message.total, message.allocated, message.unallocated)
    basis: Basis = "only a warning"
    if message.form is not Form.ALLOCATOR_WARNING:
        basis = "figures missing" if None in figures else "figures contradict"
    advice += [Remedy("explain-whole-message")] * (basis == "figures missing")
    return _answer(message, Verdict("unknown", basis), _given_figures(message), advice)


def explain_allocator(message: Message, clues: Set[Clue]) -> OutOfMemory:
    if budget := budget_of(message, clues):
        verdict = classify(budget)
        adds_up = budget.free is not None and verdict.cause != "request-too-big"
        details = _accounts(message, budget) if adds_up else _given_figures(message)
        return _answer(message, verdict, details, remedies(budget, verdict))
    if message.form is Form.OVER_AN_EXABYTE or (message.requested or 0) > _MORE_THAN_ANY_DEVICE:
        advice = [Remedy("check-shapes"), Remedy("freeing-memory-useless")]
        verdict = Verdict("request-too-big", "over any device")
        return _answer(message, verdict, _given_figures(message), advice)
    return _without_budget(message, clues)


def explain_early_rejection(message: Message, clues: Set[Clue]) -> OutOfMemory:
    """The fraction is 1 unless set, and is then no cap."""
    advice = [Remedy("allow-retry"), _record_it(clues)]
    return _answer(message, Verdict("unknown", "rejected early"), (), advice)
