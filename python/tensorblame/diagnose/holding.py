"""A holder as a report presents it: a path, and the reference on it that should go."""

from dataclasses import dataclass

from tensorblame.diagnose.paths import Key, Path, paths_of, spell_cycle, spell_trail
from tensorblame.trace.scan import Group, Hop, Scan, Via
from tensorblame.units import counted


class ScanView:
    """A scan with its paths worked out."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.paths = paths_of(scan)
        self.groups: dict[Key, Group] = {path.key: path.leaf for path in self.paths}


@dataclass(frozen=True, eq=False)
class Holding:
    path: Path
    level: int  # of the reference that should go
    piles_up: bool = False  # whether that level is the items of a container
    items_per_step: float | None = None
    in_autocast: bool = False

    @property
    def cause(self) -> Key:
        """Shared by all the memory that one change would free."""
        return self.path.key[: self.level + 1]

    @property
    def root(self) -> Hop:
        return self.path.hops[0]

    @property
    def name(self) -> str:
        """Of the container, or else of the one reference."""
        level = self.level - self.piles_up
        while level > 0 and self.path.hops[level].via is Via.HIDDEN:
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
        return next((hop.bound for hop in owners if hop.bound), None)

    @property
    def cycle(self) -> list[Hop]:
        return self.path.groups[0].cycle

    def has_role(self, *roles: str) -> bool:
        return self.path.first_level(*roles) is not None

    def holder(self) -> str:
        name = self.path.name()
        return f"{name} in the cycle {spell_cycle(self.cycle)}" if self.cycle else name

    def freed_bytes(self) -> int | None:
        return self.path.groups[self.level].freed_bytes

    def other_holders(self) -> tuple[str, ...]:
        trails = self.path.groups[self.level].other_holders
        return tuple(dict.fromkeys(map(spell_trail, trails)))

    def details(self) -> tuple[str, ...]:
        hops, leaf = self.path.hops, self.path.leaf
        named = self.root.via in (Via.FRAME, Via.GLOBALS) and len(hops) > 1
        details = [f"{self.path.name(int(named))} is {self.path.scope()}"]
        if container := self.container:
            count = container.items or self.path.groups[self.level].members
            rate = f", +{self.items_per_step:.3g} a step" if self.items_per_step else ""
            details.append(f"{self.name}: {container.hop.type}, {counted(count, 'item')}{rate}")
        if leaf.autograd_nodes:
            blocks = sum(share[2] for share in leaf.shares)
            nodes, saved = counted(leaf.autograd_nodes, "node"), counted(blocks, "saved tensor")
            details.append(f"autograd graph: {nodes}, {saved}")
        return tuple(details)


def reference_level(path: Path) -> int:
    """The last reference that the program itself made: to a tensor, an array or the leaf."""
    level = path.first_level("tensor", "array", "node")
    return len(path.groups) - 1 if level is None else level


def growing_holding(path: Path, view: ScanView, earlier: ScanView | None) -> Holding:
    """Finds where on the path the members multiply, by comparing with an earlier scan."""
    fan_outs, in_autocast = path.fan_outs(), view.scan.in_autocast
    if earlier and path.key[:2] in earlier.groups:
        for level in fan_outs:
            before = earlier.groups.get(path.key[: level + 1])
            added = path.groups[level].members - (before.members if before else 0)
            if added > 0 and (before or level == max(fan_outs)):
                steps = view.scan.step - earlier.scan.step
                rate = added / steps if before and steps > 0 else None
                return Holding(path, level, True, rate, in_autocast)
    elif fan_outs:
        return Holding(path, max(fan_outs, key=fan_outs.__getitem__), True, None, in_autocast)
    return Holding(path, reference_level(path), in_autocast=in_autocast)
