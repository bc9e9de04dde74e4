"""CUDA, its allocator, and torch.profiler's claim on CUPTI."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from tensorblame.live.support import torch_release

_C: Any = torch._C


def cuda_major() -> int | None:
    return int(torch.version.cuda.split(".")[0]) if torch.version.cuda else None


def cuda_is_initialised() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def when_cuda_is_initialised(callback: Callable[[], None]) -> None:
    torch.cuda._lazy_call(callback)  # type: ignore[no-untyped-call]


def cuda_properties() -> list[Any]:
    return [torch.cuda.get_device_properties(index) for index in range(_C._cuda_getDeviceCount())]


def cuda_has_context(device: int) -> bool:
    return bool(_C._cuda_hasPrimaryContext(device))


def cuda_caches_blocks() -> bool:
    """Only the native caching allocator reports its blocks, and it can be switched off."""
    switched_off = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    return torch.cuda.get_allocator_backend() == "native" and not switched_off


def cuda_counters(device: int) -> tuple[int, int, int]:
    """Bytes allocated and reserved, and requests refused."""
    stats = _C._cuda_memoryStats(device)
    allocated, reserved = (
        stats[f"{name}_bytes"]["all"]["current"] for name in ("allocated", "reserved")
    )
    return allocated, reserved, stats["num_ooms"]


def cuda_segments() -> list[dict[str, Any]]:
    """As torch.cuda.memory_snapshot() gives them, with an address for each block."""
    snapshot: Callable[[], list[dict[str, Any]]] = torch.cuda.memory_snapshot
    segments = snapshot() if cuda_caches_blocks() else []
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


def before_profiler_starts(callback: Callable[[], object]) -> Callable[[], None]:
    """Returns the function that undoes it."""
    module: Any = torch.autograd.profiler
    prepare = module._prepare_profiler

    def notifying(*args: object, **kwargs: object) -> object:
        callback()
        return prepare(*args, **kwargs)

    def undo() -> None:
        if module._prepare_profiler is notifying:
            module._prepare_profiler = prepare

    module._prepare_profiler = notifying
    return undo
