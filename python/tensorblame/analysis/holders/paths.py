"""A path through a scan, and how to write it in the program's own names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from tensorblame.model.scan import MODULE_TABLES, EdgeKind, Group, Hop, ObjectRole, Scan

MODULE_ROLES: tuple[ObjectRole, ...] = ("module", "replica")
_SILENT = (EdgeKind.NAMESPACE, EdgeKind.CELL)
_INNER_FRAMES = ("gi_frame", "cr_frame", "ag_frame")  # objects of their own before Python 3.11
_FUNCTION_PARTS = {
    "__closure__": "<closure>",
    "__defaults__": "<default>",
    "__kwdefaults__": "<default>",
}
_COMPILER = ("torch._dynamo", "torch._inductor", "torch._functorch._aot_autograd")

Key = tuple[tuple[EdgeKind, str, str], ...]


class Runner(NamedTuple):
    """A thread, task or coroutine that has not ended, and holds the rest of a path."""

    role: Literal["thread", "task", "coroutine"]
    function: str  # its qualified name, as far as that is known
    level: int


def _stands_for_table(table: Hop, item: Hop) -> bool:
    """Whether the program reaches the item through the module. No module is indexed by buffer."""
    is_unnamed_buffer = table.text == "_buffers" and item.text == "*"
    return table.text in MODULE_TABLES and item.via is EdgeKind.KEY and not is_unnamed_buffer


def _visible(hops: Sequence[Hop]) -> Iterator[Hop]:
    shown = [hop for hop in hops if hop.via not in _SILENT and hop.text not in _INNER_FRAMES]
    for index, hop in enumerate(shown):
        following = shown[index + 1] if index + 1 < len(shown) else None
        if index and _stands_for_table(shown[index - 1], hop):
            is_name = hop.text.replace("*", "0").isidentifier()
            yield replace(hop, via=EdgeKind.ATTRIBUTE if is_name else EdgeKind.INDEX)
        elif not following or not (
            _stands_for_table(hop, following)
            or (hop.text == "_base" and following.text == "grad_fn")
        ):
            yield hop


def _spell_hop(hop: Hop) -> str:
    if hop.via is EdgeKind.ATTRIBUTE and hop.text == "*":
        return ".__dict__[*]"
    if hop.via is EdgeKind.ATTRIBUTE:
        return f".{_FUNCTION_PARTS.get(hop.text, hop.text)}"
    if hop.via is EdgeKind.KEY and hop.text != "*":
        return f"[{hop.text!r}]"
    if hop.via in (EdgeKind.KEY, EdgeKind.INDEX):
        return f"[{hop.text}]"
    return ".keys()[*]" if hop.via is EdgeKind.KEY_ITSELF else f".<{hop.text}>"


def _is_future(hop: Hop) -> bool:
    return hop.role == "task" or (hop.package.lstrip("_") == "asyncio" and "Future" in hop.type)


def _with_coroutines_named(hops: Sequence[Hop]) -> list[Hop]:
    """Says what each one runs, in place of the callbacks by which asyncio gets to a task. The way
    to a task through an event loop says nothing, so the path then begins at that task."""
    named: list[Hop] = []
    since = 0  # the end of the last coroutine
    for level, hop in enumerate(hops):
        if hop.role != "coroutine" or (level == len(hops) - 1 and hop.via is not EdgeKind.HIDDEN):
            named.append(hop)
            continue
        kind = hop.type.replace("async_", "")
        if named and named[-1].role == "task":
            kind, first = "task", next(n for n in range(since, len(named)) if _is_future(named[n]))
            is_unnamed = first == 0 or any(each.role == "event loop" for each in named)
            del named[0 if is_unnamed else first + (named[first].via is not EdgeKind.HIDDEN) :]
        elif level and hop.via is not EdgeKind.HIDDEN:
            named.append(hop)
        named.append(Hop(EdgeKind.HIDDEN if named else EdgeKind.NATIVE, f"{kind} {hop.runs}"))
        since = len(named)
    return named


def _from_compiled_graph(hops: Sequence[Hop]) -> Sequence[Hop]:
    """The hops after the wrappers that torch.compile puts around a graph."""
    start = 0
    for level, hop in enumerate(hops):
        if hop.role == "function" or hop.text == "__self__":
            start = level + 1
        elif not (hop.via in _SILENT or hop.text in _FUNCTION_PARTS or hop.type == "cell"):
            break
    return hops[start:]


def spell(hops: Sequence[Hop]) -> str:
    """The path as an expression, with <angle brackets> for what Python has no name for."""
    hops = _with_coroutines_named(hops)
    if len(hops) > 1 and hops[1].role == "compiled graph":
        inside = _visible(_from_compiled_graph(hops[2:]))
        return "<compiled graphs>[*]" + "".join(map(_spell_hop, inside))
    root, rest = hops[0], "".join(map(_spell_hop, _visible(hops[1:])))
    if root.via in (EdgeKind.NATIVE, EdgeKind.CYCLE):
        return f"<{root.text}>{rest}"
    if root.via is EdgeKind.GLOBALS and root.text != "__main__":
        return root.text + rest
    if rest.startswith(".__dict__[*]"):
        scope = "globals()" if root.via is EdgeKind.GLOBALS else "locals()"
        return scope + rest.removeprefix(".__dict__")
    return rest.removeprefix(".") or f"<{root.text}>"


def spell_trail(hops: Sequence[Hop]) -> str:
    """Like spell, for an unfolded trail, which it ends where a graph begins."""
    nodes = (index + 1 for index, hop in enumerate(hops) if hop.role == "node")
    return spell(hops[: next(nodes, len(hops))])


def spell_cycle(hops: Sequence[Hop]) -> str:
    """Each object of a cycle in turn, the first one again at the end."""
    parts = [hops[0].text]
    for hop in _visible(hops[1:]):
        parts[-1] += _spell_hop(hop)
        if hop.role != "container" and hop.type != "cell":
            parts.append(hop.type)
    if len(parts) > 6:
        parts[3:-2] = ["..."]
    return " -> ".join([*parts[:-1], hops[0].text] if len(parts) > 1 else parts)


@dataclass(frozen=True, eq=False)
class Path:
    """From a root, at level 0, to one group."""

    groups: tuple[Group, ...]

    @property
    def leaf(self) -> Group:
        return self.groups[-1]

    @cached_property
    def key(self) -> Key:
        """The same for the same path in another scan."""
        return tuple(group.hop.key for group in self.groups)

    @cached_property
    def hops(self) -> list[Hop]:
        """Folded only where the members of the leaf really differ."""
        hops = [group.hop for group in self.groups]
        exact = [replace(hop, text=text) for hop, text in zip(hops, self.leaf.exact, strict=False)]
        return exact + hops[len(exact) :]

    def name(self, level: int | None = None) -> str:
        return spell(self.hops if level is None else self.hops[: level + 1])

    @property
    def begins_at_task(self) -> bool:
        """Whether its name leaves out the root, as only asyncio leads to the task."""
        return _with_coroutines_named(self.hops)[0].text.startswith("task ")

    @property
    def is_in_compiler(self) -> bool:
        """Whether torch.compile keeps it, with a graph or in a cache of its own."""
        root = self.hops[0]
        is_in_cache = root.via is EdgeKind.GLOBALS and root.text.startswith(_COMPILER)
        return is_in_cache or self.first_level("compiled graph") is not None

    @property
    def thread(self) -> str:
        """What the thread runs whose variable it begins at, unless that is the main one."""
        root = self.hops[0]
        return root.runs if root.via is EdgeKind.FRAME and not self.begins_at_task else ""

    def expression(self) -> str:
        """Like name, but a thread's variable comes after that thread, so it cannot be pasted."""
        return f"<thread {self.thread}>.{self.name()}" if self.thread else self.name()

    def first_level(self, *roles: ObjectRole) -> int | None:
        levels = (level for level, hop in enumerate(self.hops) if hop.role in roles)
        return next(levels, None)

    @cached_property
    def runner(self) -> Runner | None:
        """The first task on the way, or else the first thread or coroutine. A task or coroutine
        counts only if the path goes on through its variables, as a finished one has none."""
        hops = self.hops
        runners = [
            Runner("task", hop.runs, level - 1)
            if level and hops[level - 1].role == "task"
            else Runner("thread" if hop.role == "thread" else "coroutine", hop.runs, level)
            for level, hop in enumerate(hops)
            if hop.role in ("thread", "coroutine")
        ]
        return min(runners, key=lambda runner: runner.role != "task", default=None)

    def fan_outs(self) -> dict[int, float]:
        """The levels that have more members than the one above, and how many times more."""
        counts = [1, *(group.members for group in self.groups)]
        ratios = {level: counts[level + 1] / counts[level] for level in range(len(self.groups))}
        if self.groups[0].hop.via is EdgeKind.FRAME:  # one function that runs in several threads
            del ratios[0]
        return {level: ratio for level, ratio in ratios.items() if ratio > 1}


def paths_of(scan: Scan) -> list[Path]:
    paths: list[Path] = []
    for group in scan.groups:
        above = paths[group.parent].groups if group.parent >= 0 else ()
        paths.append(Path((*above, group)))
    return paths
