"""Which device an out-of-memory error is about."""

import re

from tensorblame.model.run_info import Failure
from tensorblame.model.trace import Refusal, Trace

_ALLOCATOR_MESSAGE = re.compile(r"[Tt]ried to allocate|Allocation on device")
_CUDA_MESSAGE = re.compile(
    r"cuda|cu(?:blas|dnn|fft|rand|solver|sparse)|nccl|on device", re.IGNORECASE
)


def failed_device(trace: Trace, failure: Failure) -> tuple[str | None, Refusal | None]:
    """None if this process saw no such device run out. Several devices may have refused at once,
    and the message names the one that escaped."""
    message = failure.message
    if failure.refused_on in trace.refusals and "CPUAllocator" not in message:
        return failure.refused_on, trace.refusals[failure.refused_on]
    if failure.is_kill or message.startswith("MemoryError"):
        return "cpu", None
    if "CPUAllocator" in message:  # a worker's error is raised again here, with its own size
        own = trace.refusals.get("cpu")
        return ("cpu", own) if own and f" {own.size} bytes" in message else (None, None)
    if not _CUDA_MESSAGE.search(message):
        return None, None
    if _ALLOCATOR_MESSAGE.search(message):
        named = re.search(r"(?:GPU|device) (\d+)", message)
        devices = {f"cuda:{named[1]}"} if named else trace.refusals.keys() - {"cpu"}
        if refused := devices & trace.refusals.keys():
            device = max(refused, key=lambda name: trace.refusals[name].time_ns)
            return device, trace.refusals[device]
        if "Tried to allocate" in message:  # that allocator would have reported it
            return None, None
    usage = trace.info.usage_at_refusal
    in_use = [name for name in usage if usage[name].reserved or usage[name].refusals] or list(usage)
    return min(in_use, key=lambda name: usage[name].free or 0, default=None), None
