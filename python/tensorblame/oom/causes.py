"""The causes of running out of memory. The first that applies wins."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from tensorblame.model.diagnosis import Cause
from tensorblame.oom.budget import MUCH_CACHED, TELLING_SHARE, Budget

# The fact that a cause rests on.
Basis = Literal[
    "over device",
    "over reachable",
    "grew",
    "unused",
    "address space",
    "host full",
    "capped",
    "maybe capped",
    "refused or capped",
    "driver refused",
    "free unknown",
    "small blocks",
    "unmapped blocks",
    "elsewhere",
    "elsewhere or cached",
    "cache starves library",
    "model too large",
    "no batch fits",
    "no optimizer step fits",
    "joined outputs",
    "larger input",
    "does not fit",
    "tensors fill it",
    "outside allocator",
    # Where there are too few figures for a Budget
    "over any device",
    "figures missing",
    "figures contradict",
    "only a warning",
    "rejected early",
    "no device",
    "not worked out",
]


class Verdict(NamedTuple):
    cause: Cause
    basis: Basis
    amount: int = 0  # the bytes that the basis is about
    other_amount: int = 0  # those that its sentence compares them with
    may_be_crowded: bool = False  # others may have the room that it lacked


def _too_big(budget: Budget) -> Verdict | None:
    beside_model = max(budget.empty_device - budget.step.resident, budget.total // 2)
    if budget.needed <= beside_model:
        return None
    basis: Basis = "over device" if budget.knows_whole_device else "over reachable"
    return Verdict("request-too-big", basis, beside_model)


def _leak(budget: Budget) -> Verdict | None:
    if not budget.would_make_room(budget.leaks):
        return None
    rate = sum(each.bytes_per_step for each in budget.leaks)
    return Verdict("leak", "grew", sum(each.bytes for each in budget.leaks), rate)


def _retained(budget: Budget) -> Verdict | None:
    if not budget.would_make_room(budget.retained):
        return None
    return Verdict("retained", "unused", sum(each.bytes for each in budget.retained))


def _host(budget: Budget) -> Verdict | None:
    if not budget.is_host:
        return None
    limit = budget.address_limit
    return Verdict("host-memory", "address space" if limit else "host full", limit or 0)


def _free_unknown(budget: Budget) -> Verdict | None:
    """Unless the allocator alone all but fills the device, anything may have."""
    if budget.free is not None or (budget.requested and not budget.driver_has_room):
        return None
    basis: Basis = "free unknown" if budget.requested else "outside allocator"
    return Verdict("unknown", basis, budget.reserved, budget.total)


def _capped(budget: Budget) -> Verdict | None:
    cap, free = budget.cap_in_the_way, budget.most_free
    if cap is None or not 0 < budget.needed <= free or budget.at_this_batch > budget.reachable:
        return None
    return Verdict("fraction-cap", "capped", cap, free)


def _free_but_refused(budget: Budget) -> Verdict | None:
    if not budget.driver_has_room or (budget.requested and budget.cap_in_the_way):
        return None
    if not budget.may_hide_cap:
        return Verdict("free-but-refused", "driver refused", budget.most_free)
    if budget.platform.often_refuses:
        return Verdict("free-but-refused", "refused or capped", budget.most_free)
    return Verdict("unknown", "maybe capped", budget.most_free)


def _packing_is_enough(budget: Budget) -> bool:
    """A replay decides where it can. Otherwise the rest of the step must fit by an estimate, and
    without even that, much must be cached."""
    rerun = budget.rerun
    if not budget.requested or budget.step.joins_outputs:
        return False
    if rerun.fits:
        return True
    if budget.at_this_batch > budget.reachable:
        return False
    if rerun.fits is False and rerun.peak:  # only gaps that no setting closes are left to blame
        return budget.room - rerun.peak >= MUCH_CACHED * budget.total and budget.has_much_cached
    if not (peaks := [peak for peak in (rerun.peak, budget.step.predicted_peak) if peak]):
        return budget.has_much_cached
    may_expand = budget.platform.expandable == "off" and rerun.fits is None
    return (budget.has_much_cached or may_expand) and budget.leaves_slack(min(peaks))


def _fragmentation(budget: Budget) -> Verdict | None:
    others_hold_more = budget.has_much_elsewhere and budget.elsewhere > budget.unallocated
    if others_hold_more or not _packing_is_enough(budget):
        return None
    if blocks := budget.free_blocks:
        return Verdict("fragmentation", "small blocks", budget.unallocated, blocks.largest)
    return Verdict("fragmentation", "unmapped blocks", budget.unallocated)


def _cache_starves_library(budget: Budget) -> Verdict | None:
    if budget.requested or budget.unallocated < max(TELLING_SHARE * budget.total, budget.elsewhere):
        return None
    return Verdict("capacity", "cache starves library", budget.unallocated)


def _held_elsewhere(budget: Budget) -> Verdict | None:
    if not budget.has_much_elsewhere or budget.at_this_batch > budget.reachable + budget.elsewhere:
        return None
    basis: Basis = "elsewhere or cached" if budget.platform.is_stream_ordered else "elsewhere"
    return Verdict("held-elsewhere", basis, budget.outside, budget.reserved)


def _capacity(budget: Budget) -> Verdict:
    step, room = budget.step, budget.room
    if step.stage == "set-up":
        return Verdict("capacity", "model too large", budget.at_this_batch, room)
    if step.fixed and budget.at_any_batch > room:
        if step.fixed.least <= room:
            return Verdict("capacity", "no optimizer step fits", budget.at_any_batch, room)
        return Verdict(
            "capacity", "no batch fits", min(budget.at_any_batch, step.fixed.least), room
        )
    if step.joins_outputs:
        return Verdict("capacity", "joined outputs")
    if budget.input_to_blame:
        return Verdict("capacity", "larger input")
    if step.stage and budget.at_this_batch > room:
        return Verdict("capacity", "does not fit", budget.at_this_batch, room)
    return Verdict("capacity", "tensors fill it", budget.allocated, budget.total)


_CAUSES: list[Callable[[Budget], Verdict | None]] = [
    _too_big,
    _leak,
    _retained,
    _host,
    _free_unknown,
    _capped,
    _free_but_refused,
    _fragmentation,
    _cache_starves_library,
    _held_elsewhere,
]


def classify(budget: Budget) -> Verdict:
    verdict = next(filter(None, (cause(budget) for cause in _CAUSES)), None) or _capacity(budget)
    blames_size = verdict.cause in ("capacity", "request-too-big")
    return verdict._replace(may_be_crowded=blames_size and not budget.knows_whole_device)
