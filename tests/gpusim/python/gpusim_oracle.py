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


def hold_in_other_process(device, size, listed_as="compute"):
    """Let a made-up process hold `size` bytes of the device, in place of what it held before.

    NVML lists it as "compute" or "graphics", or with None not at all, as in another container.
    """
    listing = ("compute", "graphics", None).index(listed_as)
    if _simulator.gpusim_hold_in_other_process(device, ctypes.c_uint64(size), listing) != 0:
        raise ValueError(f"device {device} cannot give {size} bytes")


def show_host_process_ids(show):
    """While shown, NVML lists this process under another id, as some drivers do in a container."""
    _simulator.gpusim_show_host_process_ids(show)


def refuse(function, result, only=-1):
    """Make a function of src/faults.c return `result` from now on, or work again with 0.

    `only` limits that to one callback id, activity kind or flush flag.
    """
    if _simulator.gpusim_force_result(function.encode(), result, only) != 0:
        raise ValueError(f"{function} cannot be made to fail")


def drop_records(count):
    """CUPTI drops its next `count` activity records, and counts them as dropped."""
    _simulator.gpusim_drop_records(ctypes.c_size_t(count))


def hold_kernels(hold):
    """While held, the records of new kernels stay incomplete, as if the GPU were busy."""
    _simulator.gpusim_hold_kernels(hold)


def withhold_correlation_ids(withhold):
    """While withheld, every correlation id is 0."""
    _simulator.gpusim_withhold_correlation_ids(withhold)


def mute_callbacks(mute):
    """While muted, driver calls have activity records but no callbacks."""
    _simulator.gpusim_mute_callbacks(mute)


def swallow_callbacks(swallow):
    """While swallowed, each callback is prepared but not made. That leaves the handler's cost."""
    _simulator.gpusim_swallow_callbacks(swallow)


def fail_fatally():
    """CUPTI announces a fatal error, if its version can, and finalises itself."""
    _simulator.gpusim_fail_fatally()


def pretend_cupti_version(version, longer_by=0):
    """Set what cuptiGetVersion says, and add bytes to each record. Call before any is made."""
    _simulator.gpusim_pretend_cupti_version(version, longer_by)


def activity_is_enabled(kind):
    return bool(_simulator.gpusim_activity_is_enabled(kind))


def buffers_held():
    """How many activity buffers CUPTI has been lent and has not handed back."""
    return _simulator.gpusim_buffers_held()


def has_subscriber():
    return bool(_simulator.gpusim_has_subscriber())


class CuptiCalls(NamedTuple):
    all: int
    with_gil: int


def cupti_calls():
    """Calls so far that subscribe, enable, disable or flush, from outside any callback."""
    return CuptiCalls(*map(_simulator.gpusim_cupti_calls, (False, True)))
