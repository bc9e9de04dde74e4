"""Chooses the kind of a holder and its fix. The first rule that applies wins."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.paths import MODULE_ROLES
from tensorblame.analysis.holders.source import SourceIndex, Store
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Kind, Line
from tensorblame.model.remedies import Action, Fix, Release, Remedy
from tensorblame.model.scan import MODULE_TABLES, EdgeKind

_LONGEST_EXPRESSION = 40


@dataclass(frozen=True)
class Advice:
    kind: Kind
    fix: Fix
    stored_at: Line | None = None
    holder: str | None = None  # where the source knows better than the path


@dataclass(frozen=True)
class _Case:
    holder: HolderPath
    store: Store | None
    source: SourceIndex
    grows: bool

    @property
    def line(self) -> Line | None:
        return self.store.line if self.store else None

    @property
    def adds(self) -> bool:
        return self.store is not None and self.store.adds

    def _stored_value(self) -> str | None:
        """The stored expression, if the user could paste it with a method call added."""
        value = self.store.value if self.store else None
        simple = isinstance(value, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        is_whole_item = self.holder.path.hops[self.holder.level].role in ("tensor", "array")
        quoted = self.source.quote(value) if value and simple and is_whole_item else None
        return quoted if quoted and len(quoted) <= _LONGEST_EXPRESSION else None

    def remedy(
        self, action: Action, other: str = "", amount: float = 0, total: float = 0
    ) -> Remedy:
        """One whose target is the holder."""
        holder = self.holder
        release: Release = (
            "clear" if holder.piles_up else "delete" if holder.level == 1 else "unset"
        )
        return Remedy(action, holder.name, other, self._stored_value(), release, amount, total)

    def at(self, level: int, action: Action) -> Fix:
        """A fix whose target is the object at that level of the path."""
        return (Remedy(action, self.holder.path.name(level)),)


def _cycle(case: _Case) -> Advice | None:
    cycle = case.holder.cycle
    if not cycle:
        return None
    names, has_node = {hop.text for hop in cycle}, any(hop.role == "node" for hop in cycle)
    action: Action = "break-cycle"
    if "grad" in names and has_node:
        action = "use-autograd-grad"
    elif any(name.startswith("_saved_") for name in names):
        action = "detach-in-pack-hook"
    elif has_node:
        action = "save-for-backward"
    elif "__closure__" in names and cycle[0].role == "function":
        action = "break-closure-cycle"
    return Advice("cycle", (Remedy(action, cycle[0].text),))


def _autocast_cache(case: _Case) -> Advice | None:
    if not case.holder.is_in_autocast_cache:
        return None
    return Advice(
        "cache", (Remedy("narrow-autocast"),), holder="<the cast cache of torch.autocast>"
    )


def _registered_callback(case: _Case) -> Advice | None:
    holder, path = case.holder, case.holder.path
    level = path.first_level("function")
    # The table that holds the callback may itself be a list of tuples.
    is_in_table = all(hop.role == "container" for hop in path.hops[: level or 0])
    if holder.root.via is not EdgeKind.NATIVE or level is None or not is_in_table:
        return None
    callback = path.hops[level].type
    kind: Kind = "stale-model" if holder.has_role("optimizer", *MODULE_ROLES) else "hook"
    line, callee = case.source.call_with(callback.rpartition(".")[2]) or (None, "")
    named = f"<{callee}: {callback}>{path.name().removeprefix(path.name(level))}" if line else None
    return Advice(kind, (Remedy("unregister-callback", callback, callee),), line, named)


def _kept_by_shell(case: _Case) -> Advice | None:
    if case.holder.has_role("shell error"):
        return Advice("exception-frame", (Remedy("clear-shell-error"),))
    if case.holder.has_role("shell result"):
        return Advice("cache", (Remedy("clear-shell-results"),))
    return None


def _exception(case: _Case) -> Advice | None:
    path = case.holder.path
    level = path.first_level("exception")
    if level is None:
        return None
    name = path.name(level)
    if name.startswith("sys.last_"):
        remedy = Remedy("clear-last-exception", name)
    elif case.holder.piles_up:
        remedy = Remedy("keep-error-text", name, case.holder.name)
    else:
        is_traceback = path.hops[level].type == "traceback"
        remedy = Remedy("clear-frames", name, name if is_traceback else f"{name}.__traceback__")
    return Advice("exception-frame", (remedy,), case.line)


def _hook_table(case: _Case) -> Advice | None:
    holder = case.holder
    if not (holder.container and "hooks" in holder.container.hop.text):
        return None
    line = case.source.registration(holder.container.hop.text, holder.path.hops[holder.level].type)
    return Advice("hook", (case.remedy("remove-hooks"),), line)


def _replica(case: _Case) -> Advice | None:
    if not case.holder.has_role("replica"):
        return None
    return Advice("replica-retained", (case.remedy("keep-no-replica"),), case.line)


def _filled_by_hook(case: _Case) -> Advice | None:
    line = case.line
    if not (line and case.holder.piles_up and case.source.is_hook(line.function)):
        return None
    also: Fix = ()
    if case.holder.has_role("node"):
        also = (case.remedy("detach-too"),)
    elif view := _view(case):
        also = view.fix
    return Advice("hook", (case.remedy("drain-hook-results", line.function), *also), line)


def _cache(case: _Case) -> Advice | None:
    if (level := case.holder.path.first_level("cache")) is not None:
        return Advice("cache", case.at(level, "bound-cache"))
    if (level := case.holder.path.first_level("repeater")) is not None:
        return Advice("cache", case.at(level, "replace-itertools-cycle"))
    return None


def _graph(case: _Case) -> Advice | None:
    leaf = case.holder.path.leaf
    if not case.holder.has_role("node"):
        return None
    if not case.grows and leaf.parameter_bytes * 2 > leaf.block_bytes:
        return Advice("stale-model", (case.remedy("detach-from-deleted-model"),), case.line)
    return Advice("graph-retained", _graph_fix(case), case.line)


def _graph_fix(case: _Case) -> Fix:
    holder, source = case.holder, case.source
    variable = holder.path.hops[holder.level].text
    # The source does not show which graph such a call retains.
    retained = (Remedy("drop-retain-graph"),) * source.retains_graphs()
    if source.runs_backward_on(variable) and case.adds:
        return (case.remedy("backward-each-part"),)
    if holder.piles_up:
        clear = (case.remedy("clear-after-backward"),) * bool(retained)
        fix = (case.remedy("detach-items"), *clear, *retained)
    elif not case.grows:
        fix = (case.remedy("detach-once"),)
    elif case.adds:
        fix = (case.remedy("detach-summands"),)
    elif holder.level and holder.path.hops[holder.level - 1].type == "tuple":
        fix = case.at(holder.level - 1, "detach-tuple") + retained
    elif "*" in holder.name:
        return (case.remedy("update-without-grad"),)
    else:
        is_leaf = source.call_with(variable, where="grad")
        fix = (case.remedy("detach-carried-leaf" if is_leaf else "detach-carried"), *retained)
    return (*fix, Remedy("use-no-grad")) if holder.path.leaf.shares else fix


def _models(case: _Case) -> Advice | None:
    hops = case.holder.path.hops[case.holder.level :]
    if not any(hop.role == "optimizer" or hop.text in MODULE_TABLES for hop in hops):
        return None
    return Advice("stale-model", (case.remedy("keep-no-models"),), case.line)


def _view(case: _Case) -> Advice | None:
    path = case.holder.path
    level = path.first_level("tensor", "array")
    if level is None:
        return None
    views = path.groups[level]
    held = path.leaf.block_bytes + path.leaf.array_bytes
    # The CUDA allocator rounds every block up, which makes a scalar look like a view.
    if held < 4 * views.bytes_in_view + 4096 * views.members:
        return None
    action: Action = "copy-view" if views.hop.role == "array" else "clone-view"
    copy = case.remedy(action, "", views.bytes_in_view / views.members, held / views.members)
    also = (case.remedy("release-too", other.name()) for other in case.holder.other_parts()[:1])
    return Advice("view-pins-storage", (copy, *also), case.line)


def _container_fix(case: _Case) -> Fix:
    holder = case.holder
    if holder.gains_threads:
        return (case.remedy("end-threads", holder.root.text),)
    if (queue := holder.path.first_level("queue")) is not None:
        return case.at(queue, "bound-queue")
    if holder.piles_up:
        is_unnamed = holder.root.via is EdgeKind.NATIVE
        return (case.remedy("reduce-comprehension" if is_unnamed else "reduce-items"),)
    return (case.remedy("keep-running-result" if case.grows else "release"),)


_RULES: list[Callable[[_Case], Advice | None]] = [
    _cycle,
    _autocast_cache,
    _registered_callback,
    _kept_by_shell,
    _exception,
    _hook_table,
    _replica,
    _filled_by_hook,
    _cache,
    _graph,
    _models,
    _view,
]


def advise(
    run: RunIndex, holder: HolderPath, allocating: set[tuple[str, int]], *, grows: bool
) -> Advice:
    """`allocating` has the files and lines that made the memory."""
    case = _Case(holder, run.source.store_into(holder, allocating), run.source, grows)
    if advice := next(filter(None, (rule(case) for rule in _RULES)), None):
        return advice
    fix = _container_fix(case)
    if run.belongs_to_library(holder):
        fix = (case.remedy("find-library-option", holder.root.text),)
    return Advice("container-growth", fix, case.line)
