"""Where a device's memory was when it ran out. Each source fills in what it knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensorblame.model.diagnosis import StepInput
from tensorblame.model.remedies import Fix
from tensorblame.oom.step import Step
from tensorblame.units import MIB

# Shares of the device. Winning back less would only put the failure off.
MUCH_CACHED, TELLING_SHARE, LARGE_SHARE = 0.08, 0.10, 0.25
SEGMENT = 20 * MIB  # small tensors are carved from segments this big
ROUNDING = 0.01  # messages print sizes with two decimals
# A context with its libraries' kernels, and a desktop, may take this much with nothing amiss.
_USUAL_OVERHEAD = 1536 * MIB


class Held(NamedTuple):
    """Memory that a finding calls a problem."""

    holder: str
    bytes: int
    bytes_per_step: int
    fix: Fix


class FreeBlocks(NamedTuple):
    largest: int
    reusable: int  # a guess, for want of a Rerun: whole pages, and the ends of segments


class Rerun(NamedTuple):
    """The job's requests, replayed with expandable segments. None stands for what is not known."""

    serves: bool | None = None  # whether all are granted, up to the refused one
    fits: bool | None = None  # and also those of further steps like the one before
    peak: int | None = None  # of the tensors in those steps. It errs on the high side.


@dataclass(frozen=True, kw_only=True)
class Platform:
    backend: str = "CUDA"  # as PyTorch's messages name it
    system: Literal["windows", "wsl"] | None = None
    often_refuses: bool = False  # with memory free, as on Windows
    expandable: Literal["off", "on", "unavailable"] = "off"
    is_stream_ordered: bool = False  # backend:cudaMallocAsync, if its cache counts as outside
    driver_problems: Sequence[str] = ()
    host_available: int | None = None


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Amounts are bytes, and None stands for what the source does not tell."""

    requested: int | None  # None if the error did not come from PyTorch's allocator
    total: int
    allocated: int
    cached: int | None = None  # reserved by the allocator, and in no tensor
    free: int | None = None
    idle_in_pools: int = 0  # of `allocated`: free, but kept for CUDA graphs and the like
    free_blocks: FreeBlocks | None = None
    rerun: Rerun = field(default_factory=Rerun)
    cap: int | None = None
    may_hide_cap: bool = False
    # If not, `total` is all that this process could get.
    knows_whole_device: bool = True
    own_use: int | None = None  # all that this process holds
    libraries: int | None = None  # what it took from the driver outside the allocator
    others: Mapping[str, int] = field(default_factory=dict)  # by process id; surely not this one
    hidden_others: int = 0  # measured, but in no listed process
    idle_devices: Mapping[str, int] = field(default_factory=dict)  # what is free on each
    is_host: bool = False
    address_limit: int | None = None  # of `ulimit -v`, if it stood in the way
    knows_holders: bool = False
    has_garbage: bool = False
    leaks: Sequence[Held] = ()
    retained: Sequence[Held] = ()
    step: Step = field(default_factory=Step)
    platform: Platform = field(default_factory=Platform)

    @property
    def needed(self) -> int:
        return self.requested or 0

    @property
    def unallocated(self) -> int:
        return self.cached or 0

    @property
    def reserved(self) -> int:
        return self.allocated + self.unallocated

    @property
    def most_free(self) -> int:
        return max(self.total - self.reserved, 0) if self.free is None else self.free

    @property
    def driver_has_room(self) -> bool:
        """The driver cannot hand out its very last bytes, so a near miss is still a full device."""
        if not self.requested:
            return self.most_free >= LARGE_SHARE * self.total
        margin = min(max(self.total // 20, 64 * MIB), 512 * MIB)
        return self.most_free >= self.requested + margin

    # What is in use, but not by this process's allocator

    @property
    def outside(self) -> int:
        return max(self.total - self.most_free - self.reserved, 0)

    @property
    def usual_overhead(self) -> int:
        return min(_USUAL_OVERHEAD, self.total // 2)

    @property
    def in_libraries(self) -> int:
        """The least that this process holds beside its allocator and its context."""
        if self.libraries is not None:
            return self.libraries
        return max((self.own_use or 0) - self.reserved - self.usual_overhead, 0)

    @property
    def in_others(self) -> int:
        """The least that other processes hold, or libraries where the two cannot be told apart."""
        known = min(sum(self.others.values()) + self.hidden_others, self.outside)
        return max(known, self.outside - self.usual_overhead - self.in_libraries)

    @property
    def elsewhere(self) -> int:
        """What the job could have but for others. It needs some memory beside the allocator itself,
        as for NCCL and CUDA graphs, so only a large share of that counts."""
        is_large = self.in_libraries >= LARGE_SHARE * self.total
        return min(self.in_others + self.in_libraries * is_large, self.outside)

    @property
    def has_much_elsewhere(self) -> bool:
        return self.elsewhere >= TELLING_SHARE * self.total > 0

    # What there is room for

    @property
    def empty_device(self) -> int:
        """What would be free with nothing on the device but the context."""
        return self.total - min(self.outside - self.elsewhere, self.total // 10)

    @property
    def reachable(self) -> int:
        """The most for tensors, with no gaps and no cap. Windows may reserve beyond the total."""
        return min(self.reserved + self.most_free, self.total)

    @property
    def room(self) -> int:
        return min(self.reachable, self.cap or self.reachable)

    @property
    def cap_in_the_way(self) -> int | None:
        if self.cap is None or self.cap >= self.total * (1 - ROUNDING):
            return None
        wanted = self.reserved + max(self.needed, SEGMENT)
        return self.cap if wanted > self.cap * (1 - ROUNDING) else None

    @property
    def has_much_cached(self) -> bool:
        return self.unallocated >= self.total * MUCH_CACHED > 0

    def leaves_slack(self, count: int) -> bool:
        """Whether tensors of that size fit, given that no allocator packs them perfectly."""
        return count + max(2 * SEGMENT, self.room // 50) <= self.room

    # What the step needs

    @property
    def at_any_batch(self) -> int:
        """The least that a step needs at its peak, however small its batch."""
        if not (fixed := self.step.fixed):
            return 0
        return (
            fixed.lasting if self.step.is_evaluation else fixed.least + fixed.optimizer_temporaries
        )

    @property
    def of_batch(self) -> int:
        """What it had allocated or asked for that grows with the batch."""
        return sum(self.step.scaling.values()) + self.needed

    @property
    def at_this_batch(self) -> int:
        """The least that this step needs at its peak."""
        to_keep = self.step.progress.still_to_keep if self.step.progress else 0
        return max(self.allocated + self.needed + to_keep, self.at_any_batch)

    @property
    def input_to_blame(self) -> StepInput | None:
        """One that has grown, if the smaller one would still fit. That is not shown by a call from
        before the first step's end, when the optimizer had no state."""
        step = self.step
        if step.is_evaluation or (step.number or 0) > 2:
            return step.grown_input
        late = step.fixed.optimizer_state if step.fixed else 0
        return step.grown_input if step.usual_peak and step.usual_peak + late <= self.room else None

    def would_make_room(self, held: Sequence[Held]) -> bool:
        count = sum(each.bytes for each in held)
        is_enough = count + self.unallocated + self.most_free >= self.needed
        return is_enough and count >= TELLING_SHARE * self.allocated and bool(held)
