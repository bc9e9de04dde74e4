"""Names the kind of a holder and words its fix. The first rule that applies wins."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.paths import MODULE_ROLES, MODULE_TABLES
from tensorblame.analysis.holders.source import SourceIndex, Store
from tensorblame.model.diagnosis import Kind, Line
from tensorblame.model.scan import EdgeKind
from tensorblame.model.shell import SHELL_ERROR, SHELL_RESULT
from tensorblame.units import size

_LONGEST_EXPRESSION = 40
_NO_GRAD = "If no gradient is needed, run it under torch.no_grad(), on the thread that computes."


@dataclass(frozen=True)
class Advice:
    kind: Kind
    fix: str
    stored_at: Line | None = None
    holder: str | None = None  # where the source knows better than the path


@dataclass(frozen=True)
class _Case:
    holder: HolderPath
    store: Store | None
    code: SourceIndex
    grows: bool

    @property
    def name(self) -> str:
        return self.holder.name

    @property
    def line(self) -> Line | None:
        return self.store.line if self.store else None

    def stored(self, method: str) -> str:
        """The stored expression with a method call added, as the user could paste it."""
        value = self.store.value if self.store else None
        simple = isinstance(value, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        is_whole_item = self.holder.path.hops[self.holder.level].role in ("tensor", "array")
        quoted = self.code.quote(value) if value and simple and is_whole_item else None
        if quoted and len(quoted) <= _LONGEST_EXPRESSION:
            return f"{quoted}.{method}"
        return f"the value's .{method}"

    def release(self) -> str:
        if self.holder.piles_up:
            return f"clear {self.name} once it has been used"
        return f"del {self.name}" if self.holder.level == 1 else f"set {self.name} = None"


def _cycle(case: _Case) -> Advice | None:
    cycle = case.holder.cycle
    if not cycle:
        return None
    names = {hop.text for hop in cycle}
    if "grad" in names and any(hop.role == "node" for hop in cycle):
        fix = (
            "backward(create_graph=True) ties a tensor to its own .grad, and gc cannot free that. "
            "Use torch.autograd.grad(..., create_graph=True), or set .grad = None after use."
        )
    elif any(name.startswith("_saved_") for name in names):
        fix = (
            "A saved tensor refers to the node that saved it, and gc cannot free that. If a pack "
            "hook returns the tensor that it was given, return tensor.detach() instead."
        )
    elif any(hop.role == "node" for hop in cycle):
        fix = (
            "The autograd Function keeps its own output on ctx, so only gc can free it. "
            "Use ctx.save_for_backward() instead of an attribute."
        )
    elif "__closure__" in names and cycle[0].role == "function":
        fix = (
            f"{cycle[0].text} refers to itself through its closure, so all that it captured waits "
            "for gc. Make it a module-level function, or set its name to None after the last call."
        )
    else:
        fix = (
            "Nothing uses these objects, but they refer to each other and so wait for gc. "
            "Break the cycle with a weakref, or call gc.collect() once they are dropped."
        )
    return Advice("cycle", fix)


def _native_tensor(case: _Case) -> Advice | None:
    holder = case.holder
    if holder.root.via is not EdgeKind.NATIVE or holder.root.role not in ("tensor", "node"):
        return None
    if not holder.is_in_autocast_cache:
        return UNKNOWN
    return Advice(
        "cache",
        "No variable holds these tensors, and one torch.autocast block spans many steps. Its cache "
        "keeps each cast input that requires grad until the block ends. Enter autocast inside the "
        "loop, around the forward pass only.",
        holder="<the cast cache of torch.autocast>",
    )


def _registered_callback(case: _Case) -> Advice | None:
    holder = case.holder
    # The table that holds the callback may itself be a list of tuples.
    level = holder.path.first_level("function")
    tables = holder.path.hops[: level or 0]
    if (
        holder.root.via is not EdgeKind.NATIVE
        or level is None
        or any(t.role != "container" for t in tables)
    ):
        return None
    callback = holder.path.hops[level].type
    kind: Kind = "stale-model" if holder.has_role("optimizer", *MODULE_ROLES) else "hook"
    remedy = "Unregister it when its work is done, or register one that holds only a weakref."
    registered = case.code.call_with(callback.rpartition(".")[2])
    if not registered:
        return Advice(kind, f"C code keeps the callback {callback} and all it refers to. {remedy}")
    line, callee = registered
    named = f"<{callee}: {callback}>{holder.path.name().removeprefix(holder.path.name(level))}"
    return Advice(kind, f"{callee}() keeps {callback} and all it refers to. {remedy}", line, named)


def _kept_by_shell(case: _Case) -> Advice | None:
    if case.holder.has_role(SHELL_ERROR):
        fix = (
            "IPython keeps the last error in several places, with every local of the calls that "
            "failed. Replace it with a cell that runs 1/0 and then run gc.collect() in the next."
        )
        return Advice("exception-frame", fix)
    if not case.holder.has_role(SHELL_RESULT):
        return None
    # %reset forgets the hidden copies of the last three results.
    fix = (
        "IPython keeps each result that it has shown. Run %reset -f out and then "
        "get_ipython().user_ns_hidden.update(_='',__='',___='') to drop them all. "
        "print() shows a tensor without keeping it."
    )
    return Advice("cache", fix)


def _exception(case: _Case) -> Advice | None:
    level = case.holder.path.first_level("exception")
    if level is None:
        return None
    name = case.holder.path.name(level)
    if name.startswith("sys.last_"):
        remedy = "Run sys.last_exc = sys.last_value = sys.last_traceback = None before going on."
    elif case.holder.piles_up:
        remedy = f"Keep str(error) in {case.name} instead of the exception."
    else:
        is_traceback = case.holder.path.hops[level].type == "traceback"
        remedy = f"Run traceback.clear_frames({name}{'' if is_traceback else '.__traceback__'})."
    fix = f"The traceback behind {name} keeps every local of the calls that failed. {remedy}"
    return Advice("exception-frame", fix, case.line)


def _hook_table(case: _Case) -> Advice | None:
    holder = case.holder
    if not (holder.container and "hooks" in holder.container.hop.text):
        return None
    fix = (
        f"Hooks pile up in {case.name}, each with all it refers to. Register the hook once, or "
        "call .remove() on the handle that registering returned."
    )
    items = holder.path.hops[holder.level]
    return Advice("hook", fix, case.code.registration(holder.container.hop.text, items.type))


def _replica(case: _Case) -> Advice | None:
    if not case.holder.has_role("replica"):
        return None
    fix = (
        f"DataParallel makes new replicas on every call, and {case.name} keeps them with their "
        "copies of the weights. Store a name instead of the module."
    )
    return Advice("replica-retained", fix, case.line)


def _filled_by_hook(case: _Case) -> Advice | None:
    line = case.line
    if not (line and case.holder.piles_up and case.code.is_hook(line.function)):
        return None
    detach = f" Store {case.stored('detach()')} too." if case.holder.has_role("node") else ""
    view = _view(case)
    fix = (
        f"The hook {line.function}() adds to {case.name} more often than anything takes from it. "
        f"Skip the calls that are not needed, or clear it after each step.{detach}"
    )
    return Advice("hook", f"{fix} {view.fix}" if view and not detach else fix, line)


def _cache(case: _Case) -> Advice | None:
    level = case.holder.path.first_level("cache")
    if level is None:
        return None
    fix = (
        f"{case.holder.path.name(level)} caches every call. Tensors and most objects are keyed by "
        "identity, so they never hit: key it on plain values, or give it a small maxsize."
    )
    return Advice("cache", fix)


def _graph(case: _Case) -> Advice | None:
    holder, leaf = case.holder, case.holder.path.leaf
    if not holder.has_role("node"):
        return None
    if not case.grows and leaf.parameter_bytes * 2 > leaf.block_bytes:
        fix = (
            f"The graph behind {case.name} still reaches the weights of a model that is otherwise "
            f"gone. Compute it under torch.no_grad(), or keep {case.name}.detach()."
        )
        return Advice("stale-model", fix, case.line)
    return Advice("graph-retained", _graph_fix(case), case.line)


def _graph_fix(case: _Case) -> str:
    holder, code, name = case.holder, case.code, case.name
    variable = holder.path.hops[holder.level].text
    values = f"{case.stored('detach()')}, or .item() for a number"
    # The source does not show which graph such a call retains.
    is_retained = code.retains_graphs()
    retains = " If retain_graph=True was added for this, remove it." if is_retained else ""
    if code.runs_backward_on(variable) and case.store and case.store.adds:
        return f"{name} keeps every graph until its backward(). Call backward() on each part."
    if holder.piles_up:
        fix = f"Each tensor in {name} keeps its graph alive. Store {values}."
        if is_retained:
            fix += f" If backward() needs them, clear {name} after each one instead.{retains}"
    elif not case.grows:
        fix = f"{name} keeps its graph alive. Keep {name}.detach(), or .item()."
    elif case.store and case.store.adds:
        fix = f"{name} keeps the graph of all that goes into it. Use {values}."
    elif holder.level and holder.path.hops[holder.level - 1].type == "tuple":
        whole = holder.path.name(holder.level - 1)
        fix = (
            f"{whole} carries its graph from step to step. After each step, replace it with "
            f"tuple(part.detach() for part in {whole}).{retains}"
        )
    elif "*" in name:
        fix = f"{name} is updated with autograd on, so it keeps the graph of every update."
        return f"{fix} Make the updates under torch.no_grad()."
    else:
        again = ".requires_grad_()" if code.call_with(variable, where="grad") else ""
        fix = (
            f"{name} carries its graph from step to step. "
            f"Replace it with {name}.detach(){again} after each step.{retains}"
        )
    return f"{fix} {_NO_GRAD}" if holder.path.leaf.shares else fix


def _repeater(case: _Case) -> Advice | None:
    level = case.holder.path.first_level("repeater")
    if level is None:
        return None
    fix = (
        f"{case.holder.path.name(level)} is an itertools.cycle, which keeps every item that it "
        "has given out. Use a generator that runs `while True: yield from loader`."
    )
    return Advice("cache", fix)


def _models(case: _Case) -> Advice | None:
    hops = case.holder.path.hops[case.holder.level :]
    if not any(hop.role == "optimizer" or hop.text in MODULE_TABLES for hop in hops):
        return None
    fix = (
        f"{case.name} keeps whole models or optimizers. Keep only the results that you need, "
        "or save each state_dict() to disk."
    )
    return Advice("stale-model", fix, case.line)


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
    copy = case.stored("copy()" if views.hop.role == "array" else "clone()")
    fix = (
        f"Each item of {case.name} shows {size(views.bytes_in_view / views.members)} but is a view "
        f"that keeps {size(held / views.members)} alive. Store {copy}."
    )
    if others := case.holder.other_parts():
        fix += f" {others[0].name()} grows as well, so also {case.release()}."
    return Advice("view-pins-storage", fix, case.line)


def _container(case: _Case) -> Advice:
    queue = case.holder.path.first_level("queue")
    if queue is not None:
        fix = (
            f"{case.holder.path.name(queue)} fills faster than it is drained. "
            "Give it a maxsize, so that the producer waits."
        )
    elif case.holder.piles_up and case.holder.root.via is EdgeKind.NATIVE:
        fix = (
            "A comprehension or a call such as list() is collecting the results of the allocating "
            "line. Reduce each one to what you need, or use them one at a time."
        )
    elif case.holder.piles_up:
        fix = (
            f"{case.name} has kept growing. Unless it has a limit that this run did not reach, "
            f"reduce each item to what you need before storing it, or {case.release()}."
        )
    elif case.grows:
        fix = (
            f"{case.name} becomes larger at every step. Keep a running result instead, or if all "
            "of it is needed, as in a cache of keys and values, limit its length."
        )
    else:
        fix = f"If it is no longer needed, {case.release()}."
    return Advice("container-growth", fix, case.line)


UNKNOWN = Advice(
    "unexplained",
    "No Python object that holds this memory was found, so look at what keeps the results of "
    "the allocating line. C++ code, such as an extension's cache, may hold them.",
)

_RULES: list[Callable[[_Case], Advice | None]] = [
    _cycle,
    _native_tensor,
    _registered_callback,
    _kept_by_shell,
    _exception,
    _hook_table,
    _replica,
    _filled_by_hook,
    _cache,
    _repeater,
    _graph,
    _models,
    _view,
]


def advise(holder: HolderPath, store: Store | None, code: SourceIndex, *, grows: bool) -> Advice:
    case = _Case(holder, store, code, grows)
    return next(filter(None, (rule(case) for rule in _RULES)), None) or _container(case)
