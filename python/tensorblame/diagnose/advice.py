"""Names the kind of a holding and words its fix. The first rule that applies wins."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from tensorblame.diagnose.code import Code, Store
from tensorblame.diagnose.findings import Kind, Line
from tensorblame.diagnose.holding import Holding
from tensorblame.diagnose.paths import MODULE_ROLES, MODULE_TABLES
from tensorblame.trace.scan import Via
from tensorblame.units import size

_LONGEST_EXPRESSION = 40


@dataclass(frozen=True)
class Advice:
    kind: Kind
    fix: str
    stored_at: Line | None = None
    holder: str | None = None  # where the source knows better than the path


@dataclass(frozen=True)
class _Case:
    holding: Holding
    store: Store | None
    code: Code
    grows: bool

    @property
    def name(self) -> str:
        return self.holding.name

    @property
    def line(self) -> Line | None:
        return self.store.line if self.store else None

    def stored(self, method: str) -> str:
        """The stored expression with a method call added, as the user could paste it."""
        value = self.store.value if self.store else None
        simple = isinstance(value, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        is_whole_item = self.holding.path.hops[self.holding.level].role in ("tensor", "array")
        if value and simple and is_whole_item and len(ast.unparse(value)) <= _LONGEST_EXPRESSION:
            return f"{ast.unparse(value)}.{method}"
        return f"the value's .{method}"

    def release(self) -> str:
        if self.holding.piles_up:
            return f"clear {self.name} once it has been used"
        return f"del {self.name}" if self.holding.level == 1 else f"set {self.name} = None"


def _cycle(case: _Case) -> Advice | None:
    cycle = case.holding.cycle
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
    holding = case.holding
    if holding.root.via is not Via.NATIVE or holding.root.role not in ("tensor", "node"):
        return None
    if not holding.is_in_autocast_cache:
        return UNKNOWN
    return Advice(
        "cache",
        "No variable holds these tensors, and one torch.autocast block spans many steps. Its cache "
        "keeps each cast input that requires grad until the block ends. Enter autocast inside the "
        "loop, around the forward pass only.",
        holder="<the cast cache of torch.autocast>",
    )


def _registered_callback(case: _Case) -> Advice | None:
    holding = case.holding
    if holding.root.via is not Via.NATIVE or holding.root.role != "function":
        return None
    callback = holding.root.text
    kind: Kind = "stale-model" if holding.has_role("optimizer", *MODULE_ROLES) else "hook"
    remedy = "Unregister it when its work is done, or register one that holds only a weakref."
    registered = case.code.call_with(callback.rpartition(".")[2])
    if not registered:
        return Advice(kind, f"C code keeps the callback {callback} and all it refers to. {remedy}")
    line, callee = registered
    holder = f"<{callee}: {callback}>{holding.path.name().removeprefix(f'<{callback}>')}"
    return Advice(kind, f"{callee}() keeps {callback} and all it refers to. {remedy}", line, holder)


def _exception(case: _Case) -> Advice | None:
    level = case.holding.path.first_level("exception")
    if level is None:
        return None
    name = case.holding.path.name(level)
    if name.startswith("sys.last_"):
        remedy = "Run sys.last_exc = sys.last_value = sys.last_traceback = None before going on."
    elif case.holding.piles_up:
        remedy = f"Keep str(error) in {case.name} instead of the exception."
    else:
        remedy = "Keep str(error) instead, and retry outside the except block."
    fix = f"The traceback behind {name} keeps every local of the calls that failed. {remedy}"
    return Advice("exception-frame", fix, case.line)


def _hook_table(case: _Case) -> Advice | None:
    holding = case.holding
    if not (holding.container and "hooks" in holding.container.hop.text):
        return None
    fix = (
        f"Hooks pile up in {case.name}, each with all it refers to. Register the hook once, or "
        "call .remove() on the handle that registering returned."
    )
    return Advice("hook", fix)


def _replica(case: _Case) -> Advice | None:
    if not case.holding.has_role("replica"):
        return None
    fix = (
        f"DataParallel makes new replicas on every call, and {case.name} keeps them with their "
        "copies of the weights. Store a name instead of the module."
    )
    return Advice("replica-retained", fix, case.line)


def _filled_by_hook(case: _Case) -> Advice | None:
    line = case.line
    if not (line and case.holding.piles_up and case.code.is_hook(line.function)):
        return None
    detach = f" Store {case.stored('detach()')} too." if case.holding.has_role("node") else ""
    fix = (
        f"The hook {line.function}() adds to {case.name} more often than anything takes from it. "
        f"Skip the calls that are not needed, or clear it after each step.{detach}"
    )
    return Advice("hook", fix, line)


def _cache(case: _Case) -> Advice | None:
    level = case.holding.path.first_level("cache")
    if level is None:
        return None
    fix = (
        f"{case.holding.path.name(level)} caches every call. Tensors and most objects are keyed by "
        "identity, so they never hit: key it on plain values, or give it a small maxsize."
    )
    return Advice("cache", fix)


def _graph(case: _Case) -> Advice | None:
    holding, leaf = case.holding, case.holding.path.leaf
    if not holding.has_role("node"):
        return None
    if not case.grows and leaf.parameter_bytes * 2 > leaf.block_bytes:
        fix = (
            f"The graph behind {case.name} still reaches the weights of a model that is otherwise "
            f"gone. Compute it under torch.no_grad(), or keep {case.name}.detach()."
        )
        return Advice("stale-model", fix, case.line)
    values = f"{case.stored('detach()')}, or .item() for a number"
    if holding.piles_up:
        what = f"Each tensor in {case.name} keeps its graph alive. Store {values}."
    elif not case.grows:
        what = f"{case.name} keeps its graph alive. Keep {case.name}.detach(), or .item()."
    elif case.store and case.store.adds:
        what = f"{case.name} keeps the graph of all that goes into it. Use {values}."
    else:
        what = (
            f"{case.name} carries its graph from step to step. "
            f"Replace it with {case.name}.detach() after each step."
        )
    no_grad = (
        " If no gradient is needed, run it under torch.no_grad(), on the thread that computes."
    )
    return Advice("graph-retained", what + (no_grad if leaf.shares else ""), case.line)


def _models(case: _Case) -> Advice | None:
    hops = case.holding.path.hops[case.holding.level :]
    if not any(hop.role == "optimizer" or hop.text in MODULE_TABLES for hop in hops):
        return None
    fix = (
        f"{case.name} keeps whole models or optimizers. Keep only the results that you need, "
        "or save each state_dict() to disk."
    )
    return Advice("stale-model", fix, case.line)


def _view(case: _Case) -> Advice | None:
    path = case.holding.path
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
    return Advice("view-pins-storage", fix, case.line)


def _container(case: _Case) -> Advice:
    queue = case.holding.path.first_level("queue")
    if queue is not None:
        fix = (
            f"{case.holding.path.name(queue)} fills faster than it is drained. "
            "Give it a maxsize, so that the producer waits."
        )
    elif case.holding.piles_up:
        fix = (
            f"{case.name} keeps every item. Reduce each one to what you need before storing it, "
            f"or {case.release()}."
        )
    elif case.grows:
        fix = (
            f"{case.name} becomes larger at every step. Keep a running result instead, or reduce "
            "each part to what you need before adding it."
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
    _exception,
    _hook_table,
    _replica,
    _filled_by_hook,
    _cache,
    _graph,
    _models,
    _view,
]


def advise(holding: Holding, store: Store | None, code: Code, *, grows: bool) -> Advice:
    case = _Case(holding, store, code, grows)
    return next(filter(None, (rule(case) for rule in _RULES)), None) or _container(case)
