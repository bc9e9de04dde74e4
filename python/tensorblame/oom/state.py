"""One device at the moment that memory ran out."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorblame.analysis.lines import places
from tensorblame.analysis.observation import Candidate
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Composition, Finding
from tensorblame.model.run_info import DeviceUsage, Failure
from tensorblame.model.trace import Capabilities, Refusal, tensor_space
from tensorblame.units import MIB

TELLING_SHARE = 0.1  # of the device; freeing less would only put the failure off a little
LARGE_SHARE = 0.25
ROUNDING = 20 * MIB  # the allocator asks the driver for up to this much more than the request


@dataclass(frozen=True)
class OomState:
    device: str
    request: int | None  # None if the error did not come from PyTorch's allocator
    usage: DeviceUsage  # unless the whole device is known, `total` is what this process could get
    live: int
    composition: Composition
    problems: list[Candidate]  # on this device
    failure: Failure
    other_devices: dict[str, DeviceUsage]  # those that are known to be this process's to use
    knows: Capabilities

    @property
    def needed(self) -> int:
        return self.request or 0

    @property
    def free(self) -> int:
        return self.usage.free or 0

    @property
    def cached(self) -> int:
        return max(self.usage.reserved - self.live - self.usage.private_pools, 0)

    @property
    def room(self) -> int:
        """The most that PyTorch could have here."""
        reachable = self.usage.reserved + self.free
        return min(reachable, self.usage.cap or reachable)

    @property
    def has_block_map(self) -> bool:
        """False also if the failing operation had let go of much before the map could be read."""
        let_go = self.live - self.usage.allocated
        return self.usage.knows_blocks and let_go < max(self.needed // 2, ROUNDING)

    def bytes_of(self, *categories: str) -> int:
        return sum(self.composition.categories.get(name, 0) for name in categories)

    def would_make_room(self, count: int) -> bool:
        return count + self.cached + self.free >= self.needed and count >= TELLING_SHARE * self.live


def address_limit(failure: Failure, request: int | None) -> int | None:
    """The limit of `ulimit -v`, if the request would have been met without it.

    A MemoryError does not give its request.
    """
    used, limit = failure.address_space or (0, 0)
    if request is None:
        return limit if used > limit * (1 - LARGE_SHARE) else None
    return limit if request < (failure.host_available or 0) else None


def _was_there(finding: Finding, composition: Composition) -> bool:
    """Growth that came after the refusal did not cause it."""
    held = sum(at.bytes for at in composition.lines if (at.file, at.line) in places(finding))
    return held * 2 >= finding.bytes


def state_at_failure(
    run: RunIndex,
    failure: Failure,
    candidates: Sequence[Candidate],
    device: str,
    refusal: Refusal | None,
) -> OomState:
    trace, composer = run.trace, run.composer
    composition = composer.at_refusal(device) if refusal else composer.at_peak(device)
    live = sum(composition.categories.values())
    request = refusal.size if refusal else None
    others = dict(trace.info.usage_at_refusal)
    usage = others.pop(device, None) or DeviceUsage(
        trace.info.capacities.get(device, 0), live, live
    )
    if device == "cpu":
        usage.free = failure.host_available
        if failure.address_space and address_limit(failure, request):
            used, limit = failure.address_space
            # The error may have freed some as it unwound.
            usage.free = min(max(limit - used, 0), request or limit)
            usage.total = min(limit, usage.total)
    elif not refusal:
        live = min(trace.peak_bytes(tensor_space(device)), usage.allocated)
    here = (one for one in candidates if one.finding.device == device)
    problems = [one for one in here if one.finding.severity == "problem"]
    if refusal and trace.goes_on_after(refusal):
        problems = [one for one in problems if _was_there(one.finding, composition)]
    # To a rank, the GPUs of the other ranks look unused.
    others = others if trace.knows.whole_device and trace.info.rank is None else {}
    return OomState(
        device, request, usage, live, composition, problems, failure, others, trace.knows
    )
