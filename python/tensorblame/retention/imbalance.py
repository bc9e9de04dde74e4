"""Rule: why DataParallel's first device holds more than the others."""

from collections import Counter
from collections.abc import Iterator

from tensorblame.analysis.composition import GATHERED, PARAMETERS
from tensorblame.analysis.run_index import Claim, RunIndex
from tensorblame.model.diagnosis import Finding
from tensorblame.model.frame_roles import StackRoles
from tensorblame.model.trace import Pool, tensor_space
from tensorblame.units import MIB, size

_SMALLEST, _SMALLEST_RATIO = MIB, 1.2


def imbalance(run: RunIndex) -> Iterator[Claim]:
    trace = run.trace
    if sum(space.pool is Pool.CUDA_TENSORS for space in trace.peaks) < 2:
        return
    roles = StackRoles()
    peaks = {
        site.space.device: trace.peak_bytes(tensor_space(site.space.device))
        for site in trace.sites
        if site.space.pool is Pool.CUDA_TENSORS and "replica" in roles.of(site.stack)
    }
    if len(peaks) < 2:
        return
    first, second = sorted(peaks, key=peaks.__getitem__, reverse=True)[:2]
    excess = peaks[first] - peaks[second]
    if excess < _SMALLEST or peaks[first] < peaks[second] * _SMALLEST_RATIO:
        return
    composition = run.composer.at_peak(first)
    more = Counter(composition.categories) - Counter(run.composer.at_peak(second).categories)
    if not more[PARAMETERS] and not more[GATHERED]:  # then it is not DataParallel's doing
        return
    reasons = [
        f"{name} +{size(count)}" for name, count in more.most_common(3) if count * 10 > excess
    ]
    loss = "Compute the loss inside forward(), so that only scalars are gathered, or use"
    yield Claim(
        Finding(
            kind="device-imbalance",
            severity="note",
            device=first,
            bytes=excess,
            summary=f"{first} peaks {size(excess)} above {second}: {', '.join(reasons)}",
            fix="DataParallel keeps the gradients, the optimizer state and all outputs on one "
            f"device. {loss if more[GATHERED] * 10 > excess else 'Use'} DistributedDataParallel.",
        ),
        "imbalance",
    )
