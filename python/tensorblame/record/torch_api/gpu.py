"""CUDA, its allocator, and torch.profiler's claim on CUPTI."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint

from tensorblame.record.torch_api.support import torch_release

_C: Any = torch._C


def cuda_major() -> int | None:
    return int(torch.version.cuda.split(".")[0]) if torch.version.cuda else None


def cuda_is_initialised() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def has_lost_cuda_by_fork() -> bool:
    return bool(torch.cuda._is_in_bad_fork())


def when_cuda_is_initialised(callback: Callable[[], None]) -> None:
    torch.cuda._lazy_call(callback)  # type: ignore[no-untyped-call]


def cuda_properties() -> list[Any]:
    return [torch.cuda.get_device_properties(index) for index in range(_C._cuda_getDeviceCount())]


def cuda_has_context(device: int) -> bool:
    return bool(_C._cuda_hasPrimaryContext(device))


def cuda_allocator() -> str:
    return torch.cuda.get_allocator_backend()


def cuda_allocator_is_native() -> bool:
    return cuda_allocator() == "native"


def cuda_caches_blocks() -> bool:
    """Only the native allocator lists its blocks, and its cache can be switched off."""
    is_enabled = getattr(_C, "_cuda_cudaCachingAllocator_is_enabled", lambda: True)
    is_forced_off = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    return cuda_allocator_is_native() and is_enabled() and not is_forced_off


class Counters(NamedTuple):
    """The allocator's own. They leave out the tensors that it does not cache."""

    allocated: int = 0
    reserved: int = 0
    pending: int = 0
    refusals: int = 0  # these two are counts
    blocks: int = 0


def cuda_counters(device: int) -> Counters:
    if cuda_allocator() == "pluggable":  # it raises
        return Counters()
    stats = _C._cuda_memoryStats(device)
    allocated, reserved, active, in_use, free, segments = (
        stats[name]["all"]["current"]
        for name in (
            *("allocated_bytes", "reserved_bytes", "active_bytes"),
            *("active", "inactive_split", "segment"),
        )
    )
    blocks = in_use + free + segments  # a segment may be one free block
    return Counters(allocated, reserved, max(active - allocated, 0), stats["num_ooms"], blocks)


def cuda_keeps_history() -> bool:
    return cuda_allocator_is_native() and bool(_C._cuda_isHistoryEnabled())


def cuda_segments() -> list[dict[str, Any]]:
    """As torch.cuda.memory_snapshot() gives them, with an address for each block."""
    snapshot: Callable[..., list[dict[str, Any]]] = torch.cuda.memory_snapshot
    has_option = "include_traces" in inspect.signature(snapshot).parameters
    options = {"include_traces": False} if has_option else {}
    segments = snapshot(**options) if cuda_allocator_is_native() else []
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            block["address"] = address
            address += block["size"]
    return segments


def cuda_memory_fraction(device: int) -> float | None:
    """1 where there is no cap, and None where this PyTorch cannot tell."""
    if not hasattr(_C, "_cuda_getMemoryFraction"):
        return None
    # Some releases switch to the device for this, and do not switch back.
    with contextlib.suppress(RuntimeError), torch.cuda.device(device):
        return float(_C._cuda_getMemoryFraction(device))
    return 1


def cuda_free_bytes(device: int) -> int:
    return int(torch.cuda.mem_get_info(device)[0])


def profiler_is_running() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def profiler_needs_subscription() -> bool:
    """Whether torch.profiler loses its CUDA data for good if CUPTI's one subscription is taken."""
    return torch_release() < (2, 16)


def _call_first(owner: Any, name: str, callback: Callable[..., object]) -> Callable[[], None]:
    original = getattr(owner, name)

    @functools.wraps(original)
    def notifying(*args: object, **kwargs: object) -> object:
        callback(*args)
        return original(*args, **kwargs)

    def undo() -> None:
        if getattr(owner, name) is notifying:
            setattr(owner, name, original)

    setattr(owner, name, notifying)
    return undo


def before_profiler_starts(callback: Callable[[bool], object]) -> Callable[[], None]:
    """Tells the callback whether it needs the subscription. Returns the function that undoes it."""

    def before_trace(profiler: object) -> None:
        # A back end other than Kineto, such as "cupti_monitor", subscribes before Kineto starts.
        config = getattr(profiler, "_custom_profiler_config", None) or {}
        if config.get("backend") or config.get("cupti_monitor"):
            callback(True)

    def before_kineto(*_: object) -> None:
        callback(profiler_needs_subscription())

    undo = contextlib.ExitStack()
    undo.callback(_call_first(torch.autograd.profiler, "_prepare_profiler", before_kineto))
    undo.callback(
        _call_first(torch.profiler.profiler._KinetoProfile, "prepare_trace", before_trace)
    )
    return undo.close
