"""Where a holder lives, and what it is."""

import os
from collections.abc import Iterable

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.inventory import Entry
from tensorblame.analysis.holders.paths import Path
from tensorblame.model.diagnosis import Holder
from tensorblame.model.scan import EdgeKind, ObjectRole
from tensorblame.units import counted

_SHELL_SCOPES: dict[ObjectRole, str] = {
    "shell result": "kept by IPython as a cell's result",
    "shell error": "kept by IPython as the last error",
}


def scope_of(path: Path) -> str:
    root = path.hops[0]
    file = os.path.basename(root.file)
    if (level := path.first_level(*_SHELL_SCOPES)) is not None:
        return _SHELL_SCOPES[path.hops[level].role]
    if root.via is EdgeKind.FRAME:
        return f"a local of {root.text}() in {file}"
    if root.via is EdgeKind.GLOBALS:
        return f"a global of {file or root.text}"
    if root.via is EdgeKind.CYCLE:
        return "in a cycle that no variable leads to"
    return "in no variable: C code or an unfinished expression holds it"


def holder_details(holder: HolderPath) -> tuple[str, ...]:
    path, hops = holder.path, holder.path.hops
    is_named = holder.root.via in (EdgeKind.FRAME, EdgeKind.GLOBALS) and len(hops) > 1
    variable = path.name(int(is_named))
    if variable == "self":
        variable += f", a {hops[1].type},"
    details = [f"{variable} is {scope_of(path)}"]
    when = f" at step {holder.scan.step:,}" if holder.scan and holder.scan.step else ""
    if container := holder.container:
        count = counted(container.items or path.groups[holder.level].members, "item")
        rate = f", +{holder.items_per_step:.3g} a step" if holder.items_per_step else ""
        owners = [hop for hop in hops[: holder.level - 1] if hop.via is not EdgeKind.NAMESPACE]
        is_attribute = container.hop.via is EdgeKind.ATTRIBUTE and len(owners) > 1
        owner = f"{owners[-1].type}.{container.hop.text}: " if is_attribute else ""
        details.append(f"{owner}{container.hop.type} of {count}{when}{rate}")
        when = ""
    if nodes := path.leaf.autograd_nodes:
        saved = counted(sum(share.blocks for share in path.leaf.shares), "saved tensor")
        details.append(f"autograd graph of {counted(nodes, 'node')}, {saved}{when}")
    return tuple(details)


def word_inventory(entries: Iterable[Entry]) -> list[Holder]:
    return [
        Holder(
            holder=entry.name,
            scope=scope_of(entry.holder.up_to_reference()),
            device=entry.device,
            bytes=entry.bytes,
            freed_bytes=entry.holder.freed_bytes(),
            also_held_by=entry.holder.other_holders(),
        )
        for entry in entries
    ]
