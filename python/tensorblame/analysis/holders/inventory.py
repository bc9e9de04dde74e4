"""What holds tensor memory at one moment, with no judgement on it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from tensorblame.analysis.holders.holder_path import HolderPath, reference_level
from tensorblame.analysis.holders.paths import MODULE_ROLES, Key, Path, paths_of
from tensorblame.model.scan import MODULE_TABLES, EdgeKind, Scan


@dataclass(frozen=True)
class Entry:
    holder: HolderPath
    device: str
    bytes: int

    @property
    def name(self) -> str:
        holder = self.holder
        through_graph = holder.path.hops[-1].role == "node" and holder.level
        return (
            holder.expression()
            if through_graph or holder.cycle
            else holder.up_to_reference().name()
        )


def _model_level(path: Path) -> int | None:
    """The level of the outermost module, if the path goes on only to its registered tensors."""
    level = path.first_level(*MODULE_ROLES)
    if level is None or path.leaf.autograd_nodes:
        return None
    attributes = {hop.text for hop in path.hops[level + 1 :] if hop.via is EdgeKind.ATTRIBUTE}
    return level if attributes <= {*MODULE_TABLES, "grad", "_flat_weights"} else None


def shown_level(path: Path) -> int:
    if path.hops[0].via in (EdgeKind.CYCLE, EdgeKind.NATIVE):
        return 0
    items = (level for level in path.fan_outs() if path.hops[level - 1].text not in MODULE_TABLES)
    levels = [_model_level(path), path.first_level("optimizer", "exception"), next(items, None)]
    return min(level for level in (*levels, reference_level(path)) if level is not None)


def inventory(scan: Scan, device_of: Callable[[int], str]) -> list[Entry]:
    """Largest first."""
    sizes: Counter[tuple[Key, str]] = Counter()
    by_cause: dict[Key, HolderPath] = {}
    for path in sorted(paths_of(scan), key=lambda path: -path.leaf.block_bytes):
        holder = HolderPath(path, shown_level(path))
        for site, count, _, _ in path.leaf.shares:
            sizes[holder.cause, device_of(site)] += count
            by_cause.setdefault(holder.cause, holder)
    return [Entry(by_cause[cause], device, count) for (cause, device), count in sizes.most_common()]
