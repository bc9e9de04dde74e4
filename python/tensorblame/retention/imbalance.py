"""Rule: why DataParallel's first device holds more than the others."""

from collections import Counter
from collections.abc import Iterator

from tensorblame.analysis.composition import GATHERED, PARAMETERS
from tensorblame.analysis.observation import Imbalance, Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.remedies import Remedy
from tensorblame.model.trace import Pool, tensor_space
from tensorblame.units import MIB

_SMALLEST, _SMALLEST_RATIO = MIB, 1.2


def imbalance(run: RunIndex) -> Iterator[Observation]:
    trace = run.trace
    if sum(space.pool is Pool.CUDA_TENSORS for space in trace.peaks) < 2:
        return
    peaks = {
        site.space.device: trace.peak_bytes(tensor_space(site.space.device))
        for site in trace.sites
        if site.space.pool is Pool.CUDA_TENSORS and "replica" in site.roles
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
    largest = {name: count for name, count in more.most_common(3) if count * 10 > excess}
    yield Observation(
        subject="imbalance",
        severity="note",
        device=first,
        bytes=excess,
        imbalance=Imbalance(second, largest),
        kind="device-imbalance",
        fix=(Remedy("gather-only-loss" if more[GATHERED] * 10 > excess else "use-ddp"),),
        cause="imbalance",
    )
