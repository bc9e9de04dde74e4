"""How long growth can go on until a device or the host is full."""

from collections.abc import Mapping
from itertools import pairwise

from tensorblame.model.trace import Trace, tensor_space


def _lasting_rise(by_step: Mapping[int, int]) -> float:
    """The least rise a step over the last three readings."""
    latest = list(by_step.items())[-3:]
    rates = [(b - a) / (later - step) for (step, a), (later, b) in pairwise(latest)]
    return max(min(rates), 0) if len(rates) > 1 else 0


def _others_on_host(trace: Trace, per_step: float) -> tuple[int, float]:
    """What else counts against the host's limit, and how much of its rise a step will go on.

    That is no more than the workers gain, and the other ranks if they leak as this one does.
    """
    limit = trace.info.capacities["cpu"]
    usages = {scan.step: scan.host for scan in trace.scans if scan.moment == "step"}
    others = {step: usage.others(limit) or 0 for step, usage in usages.items()}
    workers = {step: sum(usage.workers.values()) for step, usage in usages.items()}
    most = _lasting_rise(workers) + per_step * ((trace.info.world_size or 1) - 1)
    rate, last = min(_lasting_rise(others), most), max(others, default=0)
    return round(others.get(last, 0) + rate * (trace.steps - last)), rate


def steps_left(trace: Trace, device: str, per_step: float) -> int | None:
    """An upper bound, since memory that the recording does not see fills the device too."""
    if device not in trace.info.capacities or per_step <= 0:
        return None
    used = trace.peak_bytes(tensor_space(device))
    if device == "cpu":
        others, others_per_step = _others_on_host(trace, per_step)
        used = max([used, *(sample.host_bytes for sample in trace.samples)]) + others
        per_step += others_per_step
    return max(int((trace.info.capacities[device] - used) / per_step), 0)
