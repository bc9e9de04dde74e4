"""The arithmetic of a message that has all its figures: where the device's memory is."""

from dataclasses import dataclass

from tensorblame.explain.model import Form, Message
from tensorblame.model.diagnosis import Cause
from tensorblame.units import MIB

# A context with its libraries' kernels, and a desktop, may take this much with nothing amiss.
_USUAL_OVERHEAD = 1536 * MIB
# Below these shares of the device, winning the memory back would only put the failure off.
_MUCH_UNALLOCATED, _MUCH_ELSEWHERE = 0.08, 0.10
_ROUNDING = 0.01  # sizes are printed with two decimals


@dataclass(frozen=True)
class Budget:
    message: Message
    requested: int
    total: int
    free: int
    allocated: int
    unallocated: int

    @property
    def reserved(self) -> int:
        return self.allocated + self.unallocated

    @property
    def outside(self) -> int:
        """In use, but not by this process's allocator."""
        return max(self.total - self.free - self.reserved, 0)

    @property
    def usual_overhead(self) -> int:
        return min(_USUAL_OVERHEAD, self.total // 2)

    @property
    def own_pid(self) -> int | None:
        """In a container the failing process is listed like any other. Its size gives it away."""
        if self.message.process_use is not None:
            return None
        least, most = self.reserved * (1 - _ROUNDING), self.reserved + self.usual_overhead
        alike = [pid for pid, use in self.message.processes if least <= use <= most]
        return alike[0] if len(alike) == 1 else None

    @property
    def other_processes(self) -> list[tuple[int, int]]:
        """Those that are surely not the failing one, largest first."""
        if self.message.process_use is None and self.own_pid is None:
            return []
        own_pid = self.own_pid
        others = [(pid, use) for pid, use in self.message.processes if pid != own_pid]
        return sorted(others, key=lambda process: -process[1])

    @property
    def elsewhere(self) -> int:
        """The least that other processes and libraries hold."""
        named = min(sum(use for _, use in self.other_processes), self.outside)
        return max(named, self.outside - self.usual_overhead)

    @property
    def most_room(self) -> int:
        """What would be free with nothing on the device but the context."""
        return self.total - min(self.outside - self.elsewhere, self.total // 10)

    @property
    def shortfall(self) -> int:
        return max(self.requested - self.free, 0)

    @property
    def room_if_packed(self) -> int:
        """What would be free if the allocator had no gaps. Windows may reserve beyond the total."""
        return min(self.free + self.unallocated, self.total - self.allocated)

    @property
    def driver_has_room(self) -> bool:
        """The driver cannot hand out its very last bytes, so a near miss is still a full device."""
        margin = min(max(self.total // 20, 64 * MIB), 512 * MIB)
        return self.free >= self.requested + margin

    @property
    def limit_in_the_way(self) -> int | None:
        limit = self.message.limit
        if limit is None or limit >= self.total * (1 - _ROUNDING):
            return None
        segment = max(self.requested, 20 * MIB)  # small tensors are carved from segments this big
        return limit if self.reserved + segment > limit * (1 - _ROUNDING) else None

    @property
    def has_much_unallocated(self) -> bool:
        return self.unallocated >= self.total * _MUCH_UNALLOCATED

    @property
    def has_much_elsewhere(self) -> bool:
        return self.elsewhere >= self.total * _MUCH_ELSEWHERE

    def cause(self) -> Cause:
        if self.limit_in_the_way is not None and self.free >= self.requested:
            return "fraction-cap"
        if self.driver_has_room:
            return "free-but-refused"
        packing_is_enough = self.has_much_unallocated and self.room_if_packed >= self.requested
        eviction_is_enough = self.has_much_elsewhere and self.elsewhere >= self.shortfall
        if packing_is_enough and not (eviction_is_enough and self.elsewhere > self.unallocated):
            return "fragmentation"
        if self.has_much_elsewhere and self.room_if_packed + self.elsewhere >= self.requested:
            return "held-elsewhere"
        return "capacity"


def budget_of(message: Message) -> Budget | None:
    """None if a figure is missing, or if the figures contradict each other."""
    requested, total = message.requested, message.total
    free, allocated = message.free, message.allocated
    # Under cudaMallocAsync the driver keeps the cache, and it counts as outside.
    unallocated = 0 if message.form is Form.ASYNC_ALLOCATOR else message.unallocated
    if requested is None or not total or free is None or allocated is None or unallocated is None:
        return None
    budget = Budget(message, requested, total, free, allocated, unallocated)
    if free > total or (budget.driver_has_room and allocated + free > total * 1.1):
        return None
    return budget
