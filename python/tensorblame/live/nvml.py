"""What the driver says about a GPU's memory, across all processes."""

import contextlib
import functools
import os
from typing import NamedTuple

try:
    import pynvml
except ImportError:  # a checkout run in place, with nothing installed
    pynvml = None


class Reading(NamedTuple):
    used: int | None = None
    free: int | None = None
    other_processes: dict[str, int] | None = None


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
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")


def _other_processes(handle: object, *, has_context: bool) -> dict[str, int] | None:
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    # In a container the ids may be the host's. One of these is then ours, and there is no telling.
    if has_context and os.getpid() not in [process.pid for process in processes]:
        return {} if len(processes) == 1 else None
    others = {str(p.pid): p.usedGpuMemory for p in processes if p.pid != os.getpid()}
    return None if None in others.values() else others


def read_device(uuid: str | None, *, has_context: bool) -> Reading:
    reading = Reading()
    if uuid and _is_available():
        with contextlib.suppress(pynvml.NVMLError):
            handle = _handle(uuid)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            reading = Reading(memory.used, memory.free)
            others = _other_processes(handle, has_context=has_context)
            reading = reading._replace(other_processes=others)
    return reading
