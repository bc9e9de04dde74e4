"""Where a holder lives, and what it is."""

import os
from collections.abc import Iterable

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.inventory import Entry
from tensorblame.analysis.holders.paths import Path, Runner
from tensorblame.model.diagnosis import Holder
from tensorblame.model.scan import MODULE_TABLES, EdgeKind, Group, ObjectRole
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
    if path.is_in_compiler:
        return "kept by torch.compile for code that it has compiled"
    if path.begins_at_task:
        return "in an asyncio task that has not ended"
    if root.via is EdgeKind.FRAME:
        return f"a local of {root.text}() in {file}"
    if root.via is EdgeKind.GLOBALS:
        return f"a global of {file or root.text}"
    if root.via is EdgeKind.CYCLE:
        return "in a cycle that no variable leads to"
    return "in no variable: C code or an unfinished expression holds it"


def _variable(path: Path) -> str:
    hops = path.hops
    is_named = hops[0].via in (EdgeKind.FRAME, EdgeKind.GLOBALS) and len(hops) > 1
    variable = path.name(int(is_named))
    if variable == "self":
        variable += f", a {hops[1].type},"
    return f"{variable} is {scope_of(path)}"


def _runners(path: Path, runner: Runner) -> str:
    count = path.groups[runner.level + (runner.role == "task")].members
    noun = {"thread": "thread", "task": "asyncio task"}.get(runner.role)
    noun = noun or path.hops[runner.level].type.replace("_", " ")
    return f"{counted(count, noun)} still running {runner.function}()"


def _contents(holder: HolderPath, container: Group) -> str:
    items, hop = holder.path.groups[holder.level], container.hop
    if items.hop.role == "compiled graph":
        return counted(items.members, "compiled graph")
    if items.hop.via is EdgeKind.ATTRIBUTE:
        return counted(items.members, "such variable" if container.parent < 0 else "such attribute")
    count = counted(container.items or items.members, "item")
    owners = holder.path.hops[: holder.level - 1]
    if hop.via is not EdgeKind.ATTRIBUTE or len(owners) < 2:
        return f"{hop.type} of {count}"
    if hop.text in MODULE_TABLES:
        return f"{owners[-1].type} of {count}"
    return f"{owners[-1].type}.{hop.text}: {hop.type} of {count}"


def holder_details(holder: HolderPath) -> tuple[str, ...]:
    path, runner = holder.path, holder.path.runner
    details = [] if path.begins_at_task else [_variable(path)]
    when = f" at step {holder.scan.step:,}" if holder.scan and holder.scan.step else ""
    rate = f", +{holder.items_per_step:.3g} a step" if holder.items_per_step else ""
    runners_pile_up = runner is not None and holder.piles_up and holder.level <= runner.level
    if runner and runners_pile_up:
        details.append(f"{_runners(path, runner)}{when}{rate}")
        when = ""
    elif runner:
        details.append(f"in {_runners(path, runner)}")
    if (container := holder.container) and not runners_pile_up:
        details.append(f"{_contents(holder, container)}{when}{rate}")
        when = ""
    if nodes := path.leaf.autograd_nodes:
        saved = counted(sum(share.blocks for share in path.leaf.shares), "saved tensor")
        details.append(f"autograd graph of {counted(nodes, 'node')}, {saved}{when}")
    return tuple(details)


def _scope_with_thread(path: Path) -> str:
    return scope_of(path) + (f", in a thread that runs {path.thread}()" if path.thread else "")


def word_inventory(entries: Iterable[Entry]) -> list[Holder]:
    return [
        Holder(
            holder=entry.name,
            scope=_scope_with_thread(entry.holder.up_to_reference()),
            device=entry.device,
            bytes=entry.bytes,
            freed_bytes=entry.holder.freed_bytes(),
            also_held_by=entry.holder.other_holders(),
        )
        for entry in entries
    ]
