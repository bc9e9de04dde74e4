"""The remedies for each cause of running out of memory, best first."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorblame.model.diagnosis import Cause
from tensorblame.model.oom_actions import OomAction
from tensorblame.model.remedies import Action, Remedy
from tensorblame.oom.budget import SEGMENT, TELLING_SHARE, Budget, Held
from tensorblame.oom.causes import Basis, Verdict
from tensorblame.oom.smaller_step import (
    gather_less,
    other_models,
    other_tensors,
    shrink_batch,
    smaller_fixed_part,
    smaller_step,
    stale_models,
)
from tensorblame.oom.step import Framework
from tensorblame.units import MIB

_MOST_PROCESSES = 3
_WORTH_A_WORD = 0.02  # of the device
_LARGEST_ON_ARC = 4096 * MIB


class Vendor(NamedTuple):
    monitor: str = "the device's monitor"
    settings: str = "PYTORCH_ALLOC_CONF"
    visible_devices: str = "the variable that hides devices"


_VENDORS = {
    "CUDA": Vendor("nvidia-smi", "PYTORCH_CUDA_ALLOC_CONF", "CUDA_VISIBLE_DEVICES"),
    "HIP": Vendor("rocm-smi", "PYTORCH_HIP_ALLOC_CONF", "HIP_VISIBLE_DEVICES"),
    "XPU": Vendor("xpu-smi", visible_devices="ZE_AFFINITY_MASK"),
    "NPU": Vendor("npu-smi", "PYTORCH_NPU_ALLOC_CONF", "ASCEND_RT_VISIBLE_DEVICES"),
}

_IN_OWN_WORDS: dict[Framework, dict[Action, OomAction]] = {
    "trainer": {
        "shrink-batch": "trainer-shrink-batch",
        "shrink-evaluation-batch": "trainer-shrink-evaluation-batch",
        "checkpoint": "trainer-checkpoint",
        "transformers-checkpoint": "trainer-checkpoint",
        "fuse-optimizer": "trainer-fuse-optimizer",
        "lighter-optimizer": "trainer-lighter-optimizer",
        "shard": "trainer-shard",
    },
    "lightning": {
        "shrink-batch": "lightning-shrink-batch",
        "shrink-evaluation-batch": "lightning-shrink-evaluation-batch",
        "halve-precision": "lightning-halve-precision",
        "shard": "lightning-shard",
    },
    "accelerate": {"shrink-batch": "accelerate-shrink-batch", "shard": "accelerate-shard"},
}


def vendor(backend: str) -> Vendor:
    return _VENDORS.get(backend, Vendor())


def _monitor(budget: Budget) -> str:
    return vendor(budget.platform.backend).monitor


def _free_holders(held: Sequence[Held]) -> list[Remedy]:
    least = _WORTH_A_WORD * max(one.bytes for one in held)
    large = (one for one in held if one.bytes >= least)
    return [Remedy("free-holder", one.holder, amount=one.bytes, steps=one.fix) for one in large]


def _shrink_tensor(budget: Budget) -> Iterator[Remedy]:
    left = max(budget.empty_device - budget.allocated, 0) or budget.empty_device
    yield Remedy("shrink-tensor", ratio=math.floor(budget.needed / max(left, 1) * 10) / 10)
    if budget.step.stage in ("forward", "backward"):
        yield shrink_batch(budget.step)
    knows = budget.knows_whole_device
    yield Remedy("freeing-memory-useless" if knows else "freeing-tensors-useless")


def _on_host(budget: Budget) -> Iterator[Remedy]:
    if budget.step.stage in ("forward", "backward"):
        yield from smaller_step(budget)
    yield Remedy("raise-address-limit" if budget.address_limit else "ask-for-host-memory")


def _defragment(budget: Budget) -> Iterator[Remedy]:
    blocks, platform, rerun = budget.free_blocks, budget.platform, budget.rerun
    settings = vendor(platform.backend).settings
    if platform.expandable == "on":
        yield Remedy("expandable-already-on", amount=budget.unallocated)
    elif platform.expandable == "unavailable":
        yield Remedy("limit-splitting", settings, amount=budget.unallocated)
    elif rerun.fits is not None:
        yield Remedy("expandable-fits" if rerun.fits else "expandable-fails", settings)
    elif rerun.serves:
        yield Remedy("expandable-serves", settings)
    elif blocks is None:
        yield Remedy("try-expandable", settings, amount=budget.unallocated)
    elif blocks.reusable + budget.most_free >= budget.needed:
        yield Remedy("use-expandable", settings, amount=blocks.reusable)


def _fragmented(budget: Budget) -> Iterator[Remedy]:
    settings = list(_defragment(budget))
    if settings and budget.rerun.fits is not False:
        yield from (*settings, Remedy("allocate-lasting-first"))
    else:
        yield from (Remedy("allocate-lasting-first"), *(settings or [Remedy("expandable-useless")]))
    yield from (*stale_models(budget), *gather_less(budget))
    if budget.has_much_elsewhere:
        yield from _other_users(budget)


def _other_users(budget: Budget) -> Iterator[Remedy]:
    telling, monitor = TELLING_SHARE * budget.total, _monitor(budget)
    largest = sorted(budget.others.items(), key=lambda entry: -entry[1])[:_MOST_PROCESSES]
    found = [Remedy("end-process", pid, monitor, amount=count) for pid, count in largest]
    if budget.hidden_others >= telling:
        found.append(Remedy("find-hidden-processes", amount=budget.hidden_others))
    if not found and budget.in_others >= telling / 2:
        found.append(Remedy("find-other-processes", other=monitor, amount=budget.in_others))
    if budget.in_libraries >= telling / 2:
        own = budget.libraries or (budget.own_use or 0) - budget.reserved
        found.append(Remedy("release-other-pools", amount=own))
    yield from sorted(found, key=lambda remedy: -remedy.amount)


def _held_elsewhere(budget: Budget) -> Iterator[Remedy]:
    yield from _other_users(budget)
    if budget.in_others >= TELLING_SHARE * budget.total and not budget.idle_devices:
        yield Remedy("choose-idle-device", vendor(budget.platform.backend).visible_devices)
    if budget.has_much_cached:
        yield from _defragment(budget)


def _elsewhere_or_cached(budget: Budget) -> Iterator[Remedy]:
    yield from (*_other_users(budget), Remedy("use-native-allocator"))


def _raise_cap(budget: Budget) -> Iterator[Remedy]:
    wanted = max(budget.reserved + max(budget.needed, SEGMENT), budget.at_this_batch)
    fraction = min(math.ceil(wanted / budget.total * 100) / 100, 1)
    yield Remedy("raise-fraction", ratio=fraction)
    if budget.unallocated >= max(budget.needed, budget.reserved / 10):
        yield from _defragment(budget)
    yield Remedy("stopping-others-useless", amount=budget.most_free)


def _check_driver(budget: Budget, *others: Remedy) -> Iterator[Remedy]:
    platform = budget.platform
    yield from (Remedy("mend-driver", other=problem) for problem in platform.driver_problems)
    if platform.backend == "XPU" and budget.needed >= _LARGEST_ON_ARC:
        yield Remedy("split-for-arc")
    if platform.system:
        yield Remedy("enlarge-page-file" if platform.system == "windows" else "raise-wsl-limit")
    elif platform.host_available is not None:
        yield Remedy("check-host-memory", amount=platform.host_available)
    else:
        yield Remedy("check-host-limits")
    yield from (*others, Remedy("watch-for-sharing", other=_monitor(budget)))
    yield Remedy("run-doctor")


def _look_further(budget: Budget) -> Iterator[Remedy]:
    if budget.platform.backend == "XPU" and budget.needed >= _LARGEST_ON_ARC:
        yield Remedy("split-for-arc")
    yield Remedy("watch-device", other=_monitor(budget))


def _model_too_large(budget: Budget) -> Iterator[Remedy]:
    yield from stale_models(budget)
    yield from other_tensors(budget)
    fixed = budget.step.fixed
    if fixed and fixed.in_float32 and budget.leaves_slack(fixed.lasting - fixed.in_float32 // 2):
        yield Remedy("load-in-half-precision", amount=fixed.lasting - fixed.in_float32 // 2)
    yield Remedy("load-less")
    if not (budget.knows_holders or budget.step.may_follow_a_model):
        yield Remedy("release-earlier-model")
    yield Remedy("smaller-batch-useless")


def _no_batch_fits(budget: Budget) -> Iterator[Remedy]:
    yield from (*stale_models(budget), *smaller_fixed_part(budget), *other_models(budget))
    yield from (*gather_less(budget), *other_tensors(budget))
    yield Remedy("smaller-batch-useless")


def _whether_settings_help(budget: Budget) -> Iterator[Remedy]:
    step, cached = budget.step, budget.unallocated
    if budget.at_this_batch > budget.room:
        yield Remedy("settings-useless", amount=cached)
    elif cached < _WORTH_A_WORD * budget.total or step.joins_outputs:
        yield Remedy("settings-only-delay", amount=cached)
    else:  # they may serve this request, but nothing shows that the rest of the step fits
        yield from _defragment(replace(budget, free_blocks=None))


def _beside_capacity(budget: Budget) -> Iterator[Remedy]:
    if budget.idle_in_pools >= max(budget.needed - budget.most_free, _WORTH_A_WORD * budget.total):
        yield Remedy("share-graph-pools", amount=budget.idle_in_pools)
    if budget.requested and budget.cached is not None:
        yield from _whether_settings_help(budget)
    if budget.has_much_elsewhere:
        yield Remedy("eviction-too-little", amount=budget.outside)
    elif budget.in_libraries >= TELLING_SHARE / 2 * budget.total:
        yield from (remedy for remedy in _other_users(budget) if not remedy.target)
    if budget.step.is_data_parallel:
        yield Remedy("unburden-first-device")


_REMEDIES: dict[Basis, Callable[[Budget], Iterable[Remedy]]] = {
    "over device": _shrink_tensor,
    "over reachable": _shrink_tensor,
    "grew": lambda budget: [*_free_holders(budget.leaks), Remedy("smaller-batch-delays")],
    "unused": lambda budget: _free_holders(budget.retained),
    "address space": _on_host,
    "host full": _on_host,
    "capped": _raise_cap,
    "maybe capped": lambda budget: [Remedy("look-for-fraction"), *_check_driver(budget)],
    "refused or capped": lambda budget: _check_driver(budget, Remedy("look-for-fraction")),
    "driver refused": _check_driver,
    "free unknown": _look_further,
    "outside allocator": _look_further,
    "small blocks": _fragmented,
    "unmapped blocks": _fragmented,
    "elsewhere": _held_elsewhere,
    "elsewhere or cached": _elsewhere_or_cached,
    "cache starves library": lambda budget: [Remedy("empty-cache", amount=budget.unallocated)],
    "model too large": _model_too_large,
    "no batch fits": _no_batch_fits,
    "no optimizer step fits": _no_batch_fits,
    "joined outputs": lambda budget: (),
    "larger input": smaller_step,
    "does not fit": smaller_step,
    "tensors fill it": smaller_step,
}


def _in_general(budget: Budget, cause: Cause) -> Iterator[Remedy]:
    if cause in ("capacity", "fragmentation", "held-elsewhere") and budget.cap_in_the_way:
        yield Remedy("raise-fraction-too", amount=budget.cap_in_the_way)
    if cause not in ("unknown", "free-but-refused"):
        for name, free in budget.idle_devices.items():
            if free > max(budget.room, budget.at_this_batch) * (1 + TELLING_SHARE):
                yield Remedy("use-roomier-device", name, amount=free)
            elif cause == "capacity":
                yield Remedy("use-idle-device", name)
    if not budget.knows_holders and cause in ("capacity", "fragmentation", "unknown"):
        on_windows = budget.platform.system == "windows"
        yield Remedy("record-on-linux" if on_windows else "record-it")
    may_hide_cache = budget.platform.is_stream_ordered and cause == "held-elsewhere"
    if budget.requested and cause not in ("unknown", "request-too-big") and not may_hide_cache:
        may_have_garbage = budget.has_garbage or not budget.knows_holders
        yield Remedy("emptying-useless" if may_have_garbage else "collecting-useless")


def remedies(budget: Budget, verdict: Verdict) -> list[Remedy]:
    step = budget.step
    found = [Remedy("check-device-size", amount=budget.room)] * verdict.may_be_crowded
    if step.joins_outputs and verdict.cause not in ("unknown", "free-but-refused"):
        found += [Remedy("trainer-offload-outputs"), Remedy("trainer-reduce-outputs")]
    found += _REMEDIES[verdict.basis](budget)
    if verdict.cause == "capacity":
        found += _beside_capacity(budget)
    if not budget.is_host:
        found += _in_general(budget, verdict.cause)
    own_words = _IN_OWN_WORDS[step.framework] if step.framework else {}
    # With dict.get() and a default, the type checker takes minutes over so many literals.
    return [
        replace(one, action=own_words[one.action]) if one.action in own_words else one
        for one in found
    ]
