"""A holder as a report presents it: a path, and the reference on it that should go."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from tensorblame.analysis.holders.paths import (
    MODULE_ROLES,
    Key,
    Path,
    paths_of,
    spell_cycle,
    spell_trail,
)
from tensorblame.model.frame_roles import roles_of
from tensorblame.model.scan import EdgeKind, Group, Hop, ObjectRole, Scan
from tensorblame.units import KIB

_SLOT_BYTES = 48  # of a list or a dict, and of a number in it
_REPEATS = re.compile(r"((?:\.[\w<>]+){1,3}?)\1{2,}")
_PLAIN_ROLES = {"", "tensor", "array", "container"}


def _is_not_pytorchs(file: str) -> bool:
    return "pytorch" not in roles_of(file)


class ScanView:
    """A scan with its paths worked out."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.paths = paths_of(scan)
        self.unheld = scan.without_holder()
        self.by_key = {path.key: path for path in self.paths}
        self.groups: dict[Key, Group] = {key: path.leaf for key, path in self.by_key.items()}


@dataclass(frozen=True, eq=False)
class HolderPath:
    path: Path
    level: int  # of the reference that should go
    piles_up: bool = False  # whether that level is the items of a container
    items_per_step: float | None = None
    scan: Scan | None = None  # that found it
    fixed_length: int | None = None  # of a container that fills without becoming longer

    @property
    def cause(self) -> Key:
        """Shared by all the memory that one change would free."""
        return self.path.key[: max(self.level + 1 - self.piles_up, 1)]

    @property
    def root(self) -> Hop:
        return self.path.hops[0]

    @property
    def name(self) -> str:
        """Of the container, or else of the one reference."""
        level = self.level - self.piles_up
        while level > 0 and self.path.hops[level].via is EdgeKind.HIDDEN:
            level -= 1
        return self.path.name(max(level, 0))

    @property
    def container(self) -> Group | None:
        return self.path.groups[self.level - 1] if self.piles_up and self.level else None

    @property
    def bound(self) -> int | None:
        """The most items that the container takes. A queue or a cache wraps the real one."""
        around = self.path.hops[max(self.level - 3, 0) : self.level] if self.piles_up else []
        owners = [hop for hop in around[:-1] if hop.role in ("queue", "cache")] + around[-1:]
        return next((hop.bound for hop in owners if hop.bound), self.fixed_length)

    @property
    def capacity(self) -> tuple[str, int] | None:
        """A size beside the container that it has not reached, and so may be its limit."""
        box, sizes = self.container, self.owner.sizes if self.owner else ()
        return next((size for size in sizes if box and size[1] >= box.items), None)

    @property
    def owner(self) -> Hop | None:
        """The object that has the last attribute on the way, if that is no plain variable."""
        hops = self.path.hops[: self.level + 1 - self.piles_up]
        owners = [owner for owner, hop in pairwise(hops[1:]) if hop.via is EdgeKind.ATTRIBUTE]
        return owners[-1] if owners else None

    def is_owned_by_package_of(self, file: str) -> bool:
        package = self.owner and self.owner.package
        return bool(package) and f"/{package}/" in file

    @property
    def gains_threads(self) -> bool:
        """Whether what piles up is the threads, or the calls, that run one function."""
        return self.piles_up and self.level == 0 and self.root.via is EdgeKind.FRAME

    @property
    def pins_storage(self) -> bool:
        """Whether its tensors or arrays are views that show little of what they keep alive."""
        level, leaf = self.path.first_level("tensor", "array"), self.path.leaf
        if level is None or self.has_role("node"):
            return False
        views = self.path.groups[level]
        # The CUDA allocator rounds every block up, which makes a scalar look like a view.
        return leaf.block_bytes + leaf.array_bytes >= 4 * views.bytes_in_view + 4096 * views.members

    @property
    def function(self) -> str:
        """Whose variable it starts at."""
        return self.root.text if self.root.via is EdgeKind.FRAME else "<module>"

    @property
    def is_variable(self) -> bool:
        """Whether no object of the program's own lies between a variable and the memory."""
        hops = self.path.hops[1 : self.level + 1]
        return not any(hop.package == "__main__" or hop.role in MODULE_ROLES for hop in hops)

    @property
    def keeps_more(self) -> bool:
        """Whether each item drags along much that nobody asked to keep."""
        is_cache_key = self.has_role("cache") and self.has_edge(EdgeKind.KEY_ITSELF)
        return is_cache_key or self.pins_storage or self.has_role("exception")

    @property
    def has_plain_data(self) -> bool:
        """Whether it keeps values and no more: no graph, code, model or unseen part of a tensor."""
        roles = {hop.role for hop in self.path.hops[self.level :]}
        is_kept_for_it = self.cycle or self.has_role("cache", "node", "queue", "shell result")
        return roles <= _PLAIN_ROLES and not (is_kept_for_it or self.keeps_more)

    @property
    def is_training_state(self) -> bool:
        """Whether it is gradients, or what an optimizer keeps for each parameter."""
        hops, owner = self.path.hops, self.path.first_level("optimizer", *MODULE_ROLES)
        if owner is None or (self.piles_up and self.level <= owner) or self.has_role("node"):
            return False
        names = [hop.text for hop in hops[owner + 1 :] if hop.via is EdgeKind.ATTRIBUTE]
        if hops[owner].role != "optimizer":
            return names[-1:] == ["grad"]
        # Only PyTorch's own are known to limit the lists in their state, as L-BFGS does.
        is_inner = self.container and self.container.hop.text != "state"
        return names[:1] == ["state"] and (hops[owner].package == "torch" or not is_inner)

    def has_edge(self, kind: EdgeKind) -> bool:
        return any(hop.via is kind for hop in self.path.hops)

    @property
    def cycle(self) -> list[Hop]:
        return self.path.groups[0].cycle

    @property
    def is_cycle_through_view(self) -> bool:
        """C++ holds a view's base, so gc sees no cycle."""
        pairs = pairwise(self.cycle)
        return any(view.role == "tensor" and hop.text == "_base" for view, hop in pairs)

    @property
    def is_in_autocast_cache(self) -> bool:
        """The cache is all C++. It shows as tensors with no holder, inside one long block."""
        lone_tensor = self.root.via is EdgeKind.NATIVE and self.root.role == "tensor"
        return lone_tensor and self.piles_up and self.scan is not None and self.scan.in_autocast

    @property
    def is_anonymous(self) -> bool:
        """Whether it is a tensor or a graph that C holds, and nothing more is known."""
        is_native = self.root.via is EdgeKind.NATIVE and self.root.role in ("tensor", "node")
        return is_native and not (self.cycle or self.is_in_autocast_cache)

    def up_to_reference(self) -> Path:
        return Path(self.path.groups[: self.level + 1])

    def has_role(self, *roles: ObjectRole) -> bool:
        return self.path.first_level(*roles) is not None

    def expression(self) -> str:
        if not self.cycle:
            return _REPEATS.sub(r"\1.<...>", self.path.expression())
        way_in = f"{self.path.name()} in " if len(self.path.groups) > 1 else ""
        return f"{way_in}the cycle {spell_cycle(self.cycle)}"

    def freed_bytes(self) -> int | None:
        return self.path.groups[self.level].freed_bytes

    def other_holders(self, is_own: Callable[[str], bool] = _is_not_pytorchs) -> tuple[str, ...]:
        """Without the locals of functions in other files, which only borrow it while they run."""
        trails = self.path.groups[self.level].other_holders
        lasting = (way for way in trails if way[0].via is not EdgeKind.FRAME or is_own(way[0].file))
        return tuple(dict.fromkeys(map(spell_trail, lasting)))

    def other_parts(self) -> list[Path]:
        """What else the same items hold, if it weighs about as much."""
        own, item = self.path, self.path.key[: self.level + 1]
        tensor = own.key[: reference_level(own) + 1]
        return [
            path
            for path in (paths_of(self.scan) if self.scan and self.piles_up else ())
            if path.key[: len(item)] == item
            and path.key[: len(tensor)] != tensor
            and path.leaf.block_bytes * 2 > own.leaf.block_bytes > 0
        ]


def reference_level(path: Path) -> int:
    """The last reference that the program itself made: to a tensor, an array or the leaf."""
    level = path.first_level("tensor", "array", "node")
    return len(path.groups) - 1 if level is None else level


def growing_holder(path: Path, view: ScanView, earlier: ScanView | None) -> HolderPath:
    """Finds the population on the path that grows, by comparing with an earlier scan."""
    fan_outs, root = path.fan_outs(), path.groups[0]
    if not (earlier and path.key[:2] in earlier.groups):
        level = max(fan_outs, key=fan_outs.__getitem__, default=reference_level(path))
        return HolderPath(path, level, bool(fan_outs), None, view.scan)
    before = [earlier.groups.get(path.key[: level + 1]) for level in range(len(path.groups))]
    if root.hop.via is EdgeKind.FRAME and before[0] and root.members > before[0].members + 1:
        fan_outs = {0: root.members} | fan_outs  # one more call may just be passing
    counts = [1, *(group.members if group else 0 for group in before)]
    factors = {
        level: ratio * counts[level] / counts[level + 1] if counts[level + 1] else ratio
        for level, ratio in fan_outs.items()
        if path.groups[level].members > counts[level + 1]
    }
    # An outer one holds the inner ones too, unless it has hardly grown beside them.
    most = max(factors.values(), default=1)
    level = next((level for level, factor in factors.items() if factor**2 >= most > 1), -1)
    if level < 0:
        return HolderPath(path, reference_level(path), scan=view.scan)
    members, steps = path.groups[level].members, view.scan.step - earlier.scan.step
    rate = (members - counts[level + 1]) / steps if counts[level + 1] and steps > 0 else None
    box = before[level - 1] if level and path.hops[level].text == "*" else None
    # Empty slots weigh nothing. Records that each gain a payload are no preallocated buffer.
    is_fixed = box and members <= box.items == path.groups[level - 1].items
    is_fixed = box and is_fixed and box.host_bytes <= _SLOT_BYTES * box.items + KIB
    return HolderPath(path, level, True, rate, view.scan, box.items if box and is_fixed else None)
