"""What the driver says about a GPU's memory, across all processes."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

try:
    import pynvml
except ImportError:  # a checkout run in place, with nothing installed
    pynvml = None


class Reading(NamedTuple):
    """Bytes. None stands for what NVML does not tell."""

    used: int | None = None  # by all processes, without the driver's reserve, as in nvidia-smi
    free: int | None = None
    own: int | None = None
    other_processes: dict[str, int] | None = None  # those that it lists, by process id


@functools.cache
def _is_available() -> bool:
    if pynvml is None:
        return False
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _handle(uuid: str) -> object:
    """NVML's indexes are not CUDA's, and torch gives the UUID without NVML's prefix."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}".encode())
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}".encode())


def _used_and_free(handle: object) -> tuple[int | None, int]:
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except (pynvml.NVMLError, AttributeError):  # version 1 counts the driver's reserve as used
        return None, pynvml.nvmlDeviceGetMemoryInfo(handle).free
    return memory.used, memory.free


def _listed(list_processes: Callable[[object], list[Any]], handle: object) -> dict[int, int]:
    """Bytes by process id. A sandbox may list several processes under one id, and none is kept."""
    processes = [process for process in list_processes(handle) if process.usedGpuMemory]
    entries = Counter(process.pid for process in processes)
    return {each.pid: each.usedGpuMemory for each in processes if entries[each.pid] == 1}


def _own_id(computing: dict[int, int], at_least: int) -> int | None:
    """In a container the ids may be the host's. Ours is then the only entry large enough."""
    large_enough = [pid for pid, used in computing.items() if used >= at_least]
    if os.getpid() in large_enough:
        return os.getpid()
    return large_enough[0] if len(large_enough) == 1 else None


def _shares(handle: object, at_least: int | None) -> tuple[int | None, dict[str, int] | None]:
    listed = _listed(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    own_id = os.getpid() if at_least is None else _own_id(listed, at_least)
    if own_id is None:
        return None, None
    with contextlib.suppress(pynvml.NVMLError):
        listed = _listed(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) | listed
    return listed.pop(own_id, 0), {str(pid): used for pid, used in listed.items()}


def read_device(uuid: str | None, *, at_least: int | None) -> Reading:
    """`at_least` is what this process is known to hold there, or None if it has no context."""
    reading = Reading()
    if uuid and _is_available():
        with contextlib.suppress(pynvml.NVMLError):
            handle = _handle(uuid)
            reading = Reading(*_used_and_free(handle))
            reading = Reading(reading.used, reading.free, *_shares(handle, at_least))
    return reading
