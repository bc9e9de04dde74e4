"""The causes of running out of memory, each with its remedies. The first that applies wins."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tensorblame.analysis.composition import GROW_WITH_BATCH, OPTIMIZER, OTHER, PARAMETERS
from tensorblame.analysis.observation import Candidate
from tensorblame.model.diagnosis import Cause
from tensorblame.model.remedies import Remedy
from tensorblame.oom.state import LARGE_SHARE, ROUNDING, TELLING_SHARE, OomState, address_limit

# The fact that a cause rests on.
Basis = Literal[
    "grew",
    "unused",
    "over device",
    "over reachable",
    "address space",
    "host full",
    "capped",
    "maybe capped",
    "driver refused",
    "elsewhere",
    "small blocks",
    "unmapped blocks",
    "does not fit",
    "outside allocator",
    "no device",
    "not worked out",
]


@dataclass(frozen=True)
class Verdict:
    cause: Cause
    basis: Basis
    advice: Sequence[Remedy]  # best first
    amount: int = 0  # the bytes that the basis is about
    other_amount: int = 0  # a leak's rate, or the largest free block


def _free_holders(problems: Sequence[Candidate]) -> list[Remedy]:
    return [
        Remedy("free-holder", one.finding.holder or "", amount=one.finding.bytes, steps=one.fix)
        for one in problems
    ]


def _leak(state: OomState) -> Verdict | None:
    leaks = [one for one in state.problems if one.finding.bytes_per_step]
    total = sum(one.finding.bytes for one in leaks)
    if not leaks or not state.would_make_room(total):
        return None
    rate = sum(one.finding.bytes_per_step or 0 for one in leaks)
    advice = [*_free_holders(leaks), Remedy("smaller-batch-delays")]
    return Verdict("leak", "grew", advice, total, rate)


def _retained(state: OomState) -> Verdict | None:
    steady = (one for one in state.problems if one.finding.bytes_per_step is None)
    held = [one for one in steady if not one.observation.unregistered]
    total = sum(one.finding.bytes for one in held)
    if not held or not state.would_make_room(total):
        return None
    return Verdict("retained", "unused", _free_holders(held), total)


def _too_big(state: OomState) -> Verdict | None:
    total = state.usage.total
    if state.needed < max(total - state.bytes_of(PARAMETERS, OPTIMIZER), total / 2):
        return None
    is_whole = state.knows.whole_device
    advice = [
        Remedy("shrink-tensor", ratio=state.needed / max(state.room - state.live, 1)),
        Remedy("freeing-memory-useless" if is_whole else "freeing-tensors-useless"),
    ]
    return Verdict(
        "request-too-big", "over device" if is_whole else "over reachable", advice, total
    )


def _host(state: OomState) -> Verdict | None:
    if state.device != "cpu":
        return None
    advice = list(_shrink_batch(state))
    if limit := address_limit(state.failure, state.request):
        advice.append(Remedy("raise-address-limit"))
        return Verdict("host-memory", "address space", advice, limit)
    return Verdict("host-memory", "host full", [*advice, Remedy("ask-for-host-memory")])


def _capped(state: OomState) -> Verdict | None:
    usage = state.usage
    fits_under_cap = state.live + state.needed <= (usage.cap or 0) - ROUNDING
    if not usage.cap or fits_under_cap or state.free < state.needed:
        return None
    fraction = (usage.reserved + state.needed) / usage.total
    advice = [Remedy("raise-fraction", amount=state.free, ratio=fraction)]
    return Verdict("fraction-cap", "capped", advice, usage.cap)


def _free_but_refused(state: OomState) -> Verdict | None:
    enough = state.needed + ROUNDING if state.request else LARGE_SHARE * state.usage.total
    if state.free < enough or state.usage.cap:
        return None
    if not state.knows.whole_device or (state.request and not state.usage.knows_cap):
        return Verdict("unknown", "maybe capped", [Remedy("look-for-fraction")], state.free)
    advice = [Remedy("mend-driver", other=problem) for problem in state.failure.driver_problems]
    if (available := state.failure.host_available) is not None:
        advice.append(Remedy("check-host-memory", amount=available))
    return Verdict(
        "free-but-refused", "driver refused", [*advice, Remedy("run-doctor")], state.free
    )


def _held_elsewhere(state: OomState) -> Verdict | None:
    usage = state.usage
    elsewhere = usage.total - usage.reserved - state.free
    if usage.free is None or elsewhere < max(LARGE_SHARE * usage.total, state.needed - usage.free):
        return None
    others = sorted((usage.other_processes or {}).items(), key=lambda entry: -entry[1])
    advice = [Remedy("end-process", pid, amount=count) for pid, count in others[:3]]
    unlisted = (usage.used_by_others or 0) - sum(count for _, count in others)
    if unlisted >= TELLING_SHARE * usage.total:
        advice.append(Remedy("find-hidden-processes", amount=unlisted))
    if (outside := usage.outside or 0) >= TELLING_SHARE * usage.total:
        advice.append(Remedy("release-other-pools", amount=outside))
    advice = advice or [Remedy("find-other-processes")]
    return Verdict("held-elsewhere", "elsewhere", advice, elsewhere)


def _fragmentation(state: OomState) -> Verdict | None:
    usage = state.usage
    telling = max(state.needed - state.free, TELLING_SHARE * state.room)
    if not state.request or state.cached < telling:
        return None
    reorder = Remedy("allocate-lasting-first")
    if usage.expandable:
        advice = [reorder, Remedy("expandable-already-on")]
    elif not state.has_block_map:
        advice = [Remedy("try-expandable"), reorder]
    elif usage.free_in_whole_pages + state.free >= state.needed:
        advice = [Remedy("use-expandable", amount=usage.free_in_whole_pages), reorder]
    else:
        advice = [reorder, Remedy("expandable-useless")]
    basis: Basis = "small blocks" if state.has_block_map else "unmapped blocks"
    return Verdict("fragmentation", basis, advice, state.cached, usage.largest_free_block)


def _shrink_batch(state: OomState) -> Iterator[Remedy]:
    scaling = state.bytes_of(*GROW_WITH_BATCH)
    spare = state.room - (state.live - scaling)
    if scaling > TELLING_SHARE * state.live and spare > 0:
        most = min(spare * 100 // max(scaling + state.needed, 1), 99)
        yield Remedy("shrink-batch", amount=scaling, percents=(most, max(most // 2, 1)))


def _capacity(state: OomState) -> Verdict:
    if state.usage.free is None and not state.request:
        return Verdict("unknown", "outside allocator", [Remedy("watch-device")])
    advice = list(_shrink_batch(state))
    if not state.request and state.cached >= TELLING_SHARE * state.usage.total:
        advice.insert(0, Remedy("empty-cache", amount=state.cached))
    fixed = state.live - state.bytes_of(*GROW_WITH_BATCH)
    if not state.knows.holders:  # then other tensors may be anything
        fixed -= state.bytes_of(OTHER)
    if fixed > state.live / 2:
        advice.append(Remedy("shrink-model", amount=fixed))
    if not state.knows.whole_device:
        advice.append(Remedy("check-device-size", amount=state.room))
    return Verdict("capacity", "does not fit", advice)


_CAUSES: list[Callable[[OomState], Verdict | None]] = [
    _too_big,
    _leak,
    _retained,
    _host,
    _capped,
    _free_but_refused,
    _held_elsewhere,
    _fragmentation,
]


def classify(state: OomState) -> Verdict:
    return next(filter(None, (cause(state) for cause in _CAUSES)), None) or _capacity(state)
