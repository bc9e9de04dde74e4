"""Holds the peak of some recorded steps against a budget."""

from collections import Counter
from dataclasses import dataclass

from tensorblame.model.limits import Limit
from tensorblame.model.trace import Pool, Space, Trace, tensor_space

_FAULTS = ("fault", "tensors-disagree")
_MISS_EARLIER = {
    "earlier-cpu-tensors": Pool.CPU_TENSORS,
    "earlier-blocks-unlisted": Pool.CUDA_TENSORS,
}


@dataclass(frozen=True)
class Usage:
    device: str
    bytes: int  # what counts against the budget
    earlier: int  # live when the recording began
    refused: int  # a request that failed on any device, or 0


def fullest(trace: Trace, *, counts_earlier: bool) -> Usage | None:
    """Of the GPUs if the steps allocated on one, and else the CPU: what other tests have left on a
    GPU must not hide the CPU. None if they allocated no tensor."""
    earlier, pools = Counter[Space](), set[Pool]()
    for site in trace.sites:
        if site.is_before_recording:
            earlier[site.space] += site.total
        elif site.space.holds_tensors:
            pools.add(site.space.pool)
    refused = max((refusal.size for refusal in trace.refusals.values()), default=0)
    usages = (
        Usage(at.device, peak.bytes - (0 if counts_earlier else earlier[at]), earlier[at], refused)
        for at, peak in trace.peaks.items()
        if at.pool is max(pools, default=None)
    )
    return max(usages, key=lambda usage: usage.bytes, default=None)


def doubts(trace: Trace, usage: Usage | None) -> list[Limit]:
    """Why the true peak may be higher."""
    if not (trace.info.torch or trace.info.had_fault):
        return [Limit("no-torch")]
    pool = usage and tensor_space(usage.device).pool
    return trace.damage + [
        limit
        for limit in trace.info.limits
        if limit.code in _FAULTS or (usage and _MISS_EARLIER.get(limit.code) is pool)
    ]
