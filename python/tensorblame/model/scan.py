"""What one heap scan found: a tree of folded paths, and the memory at the end of each."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import takewhile
from typing import Literal, NamedTuple

SCANS_COMPARED = 3  # so many in a row show growth that the recorder does not see
NODE_BYTES = 512  # the least that an autograd node takes
_PYTHON_BLOCK_BYTES = 64  # of a usual small object

Moment = Literal["step", "refusal", "exit"]

# What an object is to a diagnosis. record/scan/roles.py says which types have each role.
ObjectRole = Literal[
    "",
    "tensor",
    "array",
    "node",
    "module",
    "replica",
    "optimizer",
    "state_dict",
    "dataset",
    "exception",
    "function",
    "cache",
    "repeater",
    "queue",
    "container",
    "thread",  # one that is alive, or as a root a frame in any thread but the main one
    "task",  # of asyncio
    "coroutine",  # or a generator
    "event loop",
    "compiled graph",
    "shell result",  # where IPython keeps the results of cells
    "shell error",  # and the last error
]

# nn.Module keeps these in dicts, but the program writes them as attributes.
MODULE_TABLES = ("_modules", "_parameters", "_buffers")

# torch.compile keeps each graph in a global of the compiled function's module, under such a name.
COMPILED_GRAPHS = "__compiled_fn_*"

# The bits of Share.roles.
PARAMETER, GRADIENT, SHARD = 1, 2, 4  # a shard is a parameter too


class EdgeKind(IntEnum):
    """How a hop is reached."""

    HIDDEN = 0
    ATTRIBUTE = 1
    INDEX = 2
    KEY = 3
    KEY_ITSELF = 4
    NAMESPACE = 5
    CELL = 6
    GLOBALS = 7
    FRAME = 8
    NATIVE = 9
    CYCLE = 10


@dataclass(frozen=True)
class Hop:
    via: EdgeKind
    text: str  # a name, key or index, with `*` for what varies
    type: str = ""
    role: ObjectRole = ""
    file: str = ""  # of a root
    bound: int | None = None  # the most items that the container will ever take
    sizes: tuple[tuple[str, int], ...] = ()  # its attributes that may limit a container
    package: str = ""  # that defines the type, unless it is built in
    runs: str = ""  # the function of a thread or coroutine

    @property
    def key(self) -> tuple[EdgeKind, str, str]:
        """The same for the same hop in another scan."""
        return self.via, self.text, self.file + self.variant

    @property
    def variant(self) -> str:
        """Tells apart siblings of one name, where a diagnosis would treat them apart."""
        if self.role == "coroutine" or self.via is EdgeKind.FRAME:
            return self.runs
        if self.text != "*" or self.via not in (EdgeKind.KEY, EdgeKind.ATTRIBUTE):
            return ""
        return f"bounded {self.role}" if self.bound else self.role


class Share(NamedTuple):
    """Blocks of one site."""

    site: int
    bytes: int
    blocks: int
    roles: int


@dataclass
class Group:
    """Objects whose paths differ only in keys and indexes. Amounts leave out the groups below."""

    parent: int  # an index into Scan.groups, or -1
    hop: Hop  # describes the first member
    members: int = 1
    items: int = 0
    bytes_in_view: int = 0
    host_bytes: int = 0
    array_bytes: int = 0
    autograd_nodes: int = 0
    shares: list[Share] = field(default_factory=list)
    exact: list[str] = field(default_factory=list)  # unfolded texts of the hops that all share
    freed_bytes: int | None = None  # if the references into the group went; None if not measured
    other_holders: list[list[Hop]] = field(default_factory=list)
    cycle: list[Hop] = field(default_factory=list)

    @property
    def block_bytes(self) -> int:
        return sum(share.bytes for share in self.shares)

    @property
    def parameter_bytes(self) -> int:
        return sum(share.bytes for share in self.shares if share.roles & PARAMETER)

    @property
    def weight(self) -> int:
        """Its bytes of every kind."""
        on_host = self.host_bytes + self.array_bytes + self.autograd_nodes * NODE_BYTES
        return self.block_bytes + on_host

    def add_amounts(self, other: "Group") -> None:
        self.host_bytes += other.host_bytes
        self.array_bytes += other.array_bytes
        self.autograd_nodes += other.autograd_nodes
        shares = {(share.site, share.roles): share for share in self.shares}
        for share in other.shares:
            if own := shares.get((share.site, share.roles)):
                share = own._replace(
                    bytes=own.bytes + share.bytes, blocks=own.blocks + share.blocks
                )
            shares[share.site, share.roles] = share
        self.shares = list(shares.values())

    def absorb(self, other: "Group") -> None:
        """Takes in the members of a sibling. The groups below it are left to the caller."""
        self.members += other.members
        self.items += other.items
        self.bytes_in_view += other.bytes_in_view
        self.add_amounts(other)
        pairs = zip(self.exact, other.exact, strict=False)
        self.exact = [text for text, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        self.freed_bytes = None  # the two may share blocks
        if self.other_holders != other.other_holders:
            self.other_holders = []
        if self.hop.bound and other.hop.bound:
            self.hop = replace(self.hop, bound=max(self.hop.bound, other.hop.bound))


@dataclass
class HostUsage:
    """Bytes of host memory, less what scans have themselves added."""

    resident: int = 0
    scan_overhead: int = 0  # by how much the scans before this one raised the resident size
    cpu_tensors: int = 0
    malloc_in_use: int | None = None
    malloc_free: int | None = None
    workers: dict[str, int] = field(default_factory=dict)  # private bytes by process id
    has_forked_workers: bool = False
    available: int | None = None  # to all processes under the job's limit
    python_blocks: int = 0  # a count of the small objects, which malloc does not see

    @property
    def allocated(self) -> int | None:
        """About what is in use besides tensors. Touching or freeing pages does not change it."""
        if self.malloc_in_use is None:
            return None
        return self.malloc_besides_tensors + self.python_blocks * _PYTHON_BLOCK_BYTES

    def others(self, limit: int) -> int | None:
        """What else counts against the limit, such as other ranks, workers and shared memory."""
        own = self.resident + self.scan_overhead
        return None if self.available is None else max(limit - self.available - own, 0)

    @property
    def malloc_besides_tensors(self) -> int:
        return (self.malloc_in_use or 0) - self.cpu_tensors


@dataclass
class Scan:
    groups: list[Group]
    step: int = 0
    time_ns: int = 0
    moment: Moment = "step"
    in_autocast: bool = False
    unheld: list[tuple[int, int]] = field(default_factory=list)  # site, bytes with no holder
    host: HostUsage = field(default_factory=HostUsage)
    # A partial scan samples large containers, and finds neither garbage nor what only C holds.
    is_partial: bool = False
    missed: list[tuple[int, int]] = field(default_factory=list)  # site, bytes of unknown holders
    is_sparse: bool = False  # it took so small a sample of a container that growth can hide there
    estimated_bytes: int = 0  # of the tensors in the items that its samples left out
    is_cut_short: bool = False  # it left out what lies deepest
    was_short_of_memory: bool = False

    def without_holder(self) -> Counter[int]:
        """Bytes by site for which none was found, whether or not there is one."""
        return Counter(dict(self.unheld)) + Counter(dict(self.missed))


def merge_namesakes(groups: list[Group]) -> list[Group]:
    """Edits the groups. Siblings with the same key become one."""
    kept: list[Group] = []
    renumbered, places = {-1: -1}, dict[object, int]()
    for index, group in enumerate(groups):
        group.parent = renumbered[group.parent]
        renumbered[index] = places.setdefault((group.parent, group.hop.key), len(kept))
        if renumbered[index] == len(kept):
            kept.append(group)
        else:
            kept[renumbered[index]].absorb(group)
    return kept


def without_numbers(name: str) -> str:
    """As a scan folds keys: `layer*` for `layer12`."""
    return re.sub(r"[0-9]+", "*", name)


def stand_in_site(device_index: int) -> int:
    """The negative site of blocks that were not recorded. The CPU's index is -1."""
    return -2 - device_index


def stand_in_device(site: int) -> str:
    return "cpu" if site == -1 else f"cuda:{-2 - site}"
