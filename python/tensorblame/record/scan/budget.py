"""How much one scan may do. The unit is what one object of the heap costs a scan."""

import os
from enum import IntEnum
from typing import NamedTuple

from tensorblame.record.system import host
from tensorblame.units import MIB

# An object takes about 0.85 µs on the machine of docs/dev/benchmarks.md, and this much memory.
_OBJECT_BYTES = 180
# In those units, reading a tensor or a node. One with links to follow takes longer, but no more
# memory.
PER_READ, _TIME_PER_LINKED = 4, 12

# The limits on time, for a scan inside a step, for one that the program waits for, and for none.
IN_STEP, AT_END, UNTIMED = 480_000, 2_000_000, 1 << 40
_READING_SHARE = 0.3  # of such a limit
SMALLEST = 20_000

# A healthy job may grow by 64 MiB and a twentieth. The recorder and our imports need some of that.
_ALLOWED_BYTES, _ALLOWED_SHARE = 52 * MIB, 0.05
_SHARE_OF_FREE = 0.25
_FEWEST_ITEMS, _OBJECTS_PER_DENSE_ITEM = 1024, 32


class Scope(IntEnum):
    USERS_ROOTS = 0
    ALL_ROOTS = 1
    WHOLE = 2


class Reach(NamedTuple):
    scope: Scope
    most_nodes: int
    most_items: int


class Budget(NamedTuple):
    walking: int  # for Python's objects
    reading: int  # for tensors and autograd nodes
    is_short_of_memory: bool = False
    per_linked: int = _TIME_PER_LINKED  # what a node, or a tensor with a graph or gradient, costs
    is_dense: bool = False  # its samples are as large as it can afford

    def exceeds(self, other: "Budget") -> bool:
        return self.walking > other.walking or self.reading > other.reading

    def whole_reach(self) -> Reach:
        # The census leaves out small containers that gc does not track.
        return Reach(Scope.WHOLE, self.walking * 3 // 2, self.walking // 4)

    def partial_reach(self, scope: Scope, tensors: int = 0) -> Reach:
        """No list of that many tensors is sampled. The number is rounded, so that a container that
        has not changed gives the same sample at each scan."""
        items = max(tensors, self.walking // _OBJECTS_PER_DENSE_ITEM if self.is_dense else 0)
        return Reach(scope, self.walking // 2, max(_FEWEST_ITEMS, 1 << items.bit_length()))


def _processes_on_node() -> int:
    """The ranks of a job all scan at the same step."""
    names = ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE")
    counts = (os.environ.get(name, "") for name in names)
    return max([1, *(int(count) for count in counts if count.isdecimal())])


def budget_for(time: int, *, extra_bytes: int = 0, reads_all: bool = False) -> Budget:
    """Within that limit on time, what a healthy job can spare and `extra_bytes`. With `reads_all`,
    only free memory limits the reading of tensors and graphs."""
    free = host.available_bytes() // _processes_on_node()
    if address_space := host.limited_address_space():
        free = min(free, address_space[1] - address_space[0])
    affordable = int(max(free, 0) * _SHARE_OF_FREE) // _OBJECT_BYTES
    allowed = _ALLOWED_BYTES + int(host.resident_bytes() * _ALLOWED_SHARE) + extra_bytes
    wanted = min(time, allowed // _OBJECT_BYTES)
    walking = min(wanted, affordable)
    is_short = walking < min(wanted, AT_END)
    if reads_all:
        return Budget(walking, affordable // 2, is_short, per_linked=PER_READ)
    return Budget(walking, int(walking * _READING_SHARE), is_short)


def full_budget() -> Budget:
    """For a scan that the user has asked for, or after the job has failed."""
    return budget_for(UNTIMED, extra_bytes=UNTIMED * _OBJECT_BYTES, reads_all=True)
