"""Joins CUDA when the program starts it, and checks the recording against PyTorch's counters."""

import functools
from collections.abc import Callable

from tensorblame.extension import core
from tensorblame.live import torch_api
from tensorblame.units import size

_waiting: list[Callable[[], None]] = []


def _notify() -> None:
    while _waiting:
        _waiting.pop()()


@functools.cache
def _queue_once() -> None:
    """PyTorch's queue cannot be left again, so all recordings share one place in it."""
    torch_api.when_cuda_is_initialised(_notify)


def when_cuda_starts(callback: Callable[[], None] | None) -> None:
    """Replaces the callback that waits. Starting CUDA here would change the program."""
    _waiting[:] = [callback] if callback else []
    if torch_api.cuda_is_initialised():
        _notify()
    else:
        _queue_once()


def adopt_blocks() -> None:
    for device, address, block_size in torch_api.cuda_blocks():
        core.adopt(device, address, block_size)


def start_cupti() -> str | None:
    """Returns what the run cannot see for lack of CUPTI, if anything."""
    major = torch_api.cuda_major()
    refusal = core.start_cupti(major) if major else "This PyTorch is not built for NVIDIA's CUDA."
    return refusal and f"Driver allocations and kernel launches were not recorded. {refusal}"


class CounterCheck:
    """Notices a PyTorch whose CUDA blocks no longer all pass through the hooks."""

    def __init__(self, devices: int) -> None:
        self._gaps = [0] * devices

    def mismatches(self) -> dict[int, str]:
        found = {}
        for device, earlier_gap in enumerate(self._gaps):
            expected, recorded = torch_api.cuda_allocated_bytes(device), core.live_bytes(device)
            self._gaps[device] = gap = 0 if recorded is None else expected - recorded
            # One difference may be another thread's allocation between the two readings.
            if gap and earlier_gap:
                found[device] = (
                    f"PyTorch counts {size(expected)} on cuda:{device} and the recording "
                    f"{size(expected - gap)}, so the figures for that device are not reliable. "
                    "Only PyTorch's native caching allocator reports its blocks."
                )
        return found
