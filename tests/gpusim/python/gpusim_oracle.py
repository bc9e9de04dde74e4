"""The simulator's own books, for a program started by tests/gpusim/run.

Devices are numbered as NVML numbers them: CUDA_VISIBLE_DEVICES does not apply.
Nothing here initialises CUDA.
"""

import ctypes
import os
from typing import NamedTuple

_simulator = ctypes.CDLL("libgpusim.so", mode=os.RTLD_NOLOAD)


class Counts(NamedTuple):
    """Successful driver calls of this process. The fields follow struct counts in src/sim.h."""

    allocations: int
    frees: int
    live_bytes: int
    launches: int
    graph_launches: int

    def since(self, earlier):
        return Counts(*(now - then for now, then in zip(self, earlier, strict=True)))


def counts(device):
    """Device memory and launches of one device."""
    values = (ctypes.c_uint64 * len(Counts._fields))()
    if _simulator.gpusim_device_counts(device, values) != 0:
        raise ValueError(f"there is no device {device}")
    return Counts(*values)


def pinned_counts():
    """Pinned host memory, allocated or registered."""
    values = (ctypes.c_uint64 * len(Counts._fields))()
    _simulator.gpusim_pinned_counts(values)
    return Counts(*values)


def hold_in_other_process(device, size):
    """Let a made-up process hold `size` bytes of the device, in place of what it held before."""
    if _simulator.gpusim_hold_in_other_process(device, ctypes.c_uint64(size)) != 0:
        raise ValueError(f"device {device} cannot give {size} bytes")
