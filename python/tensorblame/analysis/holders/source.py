"""What the program's source adds: the statement that stores into a holder, and the like."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.model.diagnosis import Line
from tensorblame.model.scan import MODULE_TABLES, EdgeKind
from tensorblame.model.trace import Frame, Trace
from tensorblame.redact.source import parse, redact_code

_ADDING = {"append", "appendleft", "add", "extend", "insert", "put", "put_nowait", "setdefault"}
_CONCATENATING = {"cat", "concat", "concatenate"}
_JOINING = {*_CONCATENATING, "stack", "vstack", "hstack", "append"}
_OTHER_REGISTRARS = {
    "register_backward_hook": ("register_hook", "register_full_backward_hook"),
    "register_backward_pre_hook": ("register_full_backward_pre_hook",),
}


@dataclass(frozen=True)
class Statement:
    file: str
    function: str
    node: ast.stmt


@dataclass(frozen=True)
class Store:
    line: Line
    target: ast.expr
    value: ast.expr | None
    adds: bool  # rather than replaces


def _statements(node: ast.AST, file: str, function: str) -> Iterator[Statement]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _statements(child, file, child.name)
        elif isinstance(child, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return):
            yield Statement(file, function, child)
        elif not isinstance(child, ast.expr):
            yield from _statements(child, file, function)


def last_name(node: ast.expr) -> str | None:
    """`history` for self.history[name], and `cat` for torch.cat."""
    while True:
        if isinstance(node, ast.Subscript):
            node = node.value
        elif isinstance(node, ast.Call) and last_name(node.func) in ("setdefault", "get"):
            node = getattr(node.func, "value", node.func)
        elif isinstance(node, ast.Attribute):
            return node.attr
        else:
            return node.id if isinstance(node, ast.Name) else None


def _dotted_name(node: ast.expr) -> str:
    """`atexit.register`, but only `on_done` for connect("key").on_done."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        names.append(node.id)
    return ".".join(reversed(names)) or last_name(node) or "<call>"


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    return (child for child in ast.walk(node) if isinstance(child, ast.Call))


def _callable_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Lambda):
        return "<lambda>"
    return last_name(node.func if isinstance(node, ast.Call) else node)


def _assignments(node: ast.stmt) -> Iterator[tuple[ast.expr, ast.expr | None, bool]]:
    """Target, value, and whether it adds to what is there."""
    if isinstance(node, ast.AugAssign):
        yield node.target, node.value, True
    elif isinstance(node, ast.AnnAssign):
        yield node.target, node.value, False
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if not isinstance(target, ast.Tuple):
                yield target, node.value, isinstance(target, ast.Subscript)
                continue
            values = node.value.elts if isinstance(node.value, ast.Tuple) else []
            for index, part in enumerate(target.elts):
                value = values[index] if len(values) == len(target.elts) else None
                yield part, value, isinstance(part, ast.Subscript)
    for call in _calls(node):
        if isinstance(call.func, ast.Attribute) and call.func.attr in _ADDING and call.args:
            yield call.func.value, call.args[-1], True


def _mentions(node: ast.AST, text: str) -> bool:
    parts = (part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute))
    return any(ast.unparse(part) == text for part in parts)


def _initialises(store: Store) -> bool:
    if store.adds:
        return False
    empty = isinstance(store.value, ast.List | ast.Dict) and not any(
        ast.iter_child_nodes(store.value)
    )
    return store.line.function == "__init__" or empty or isinstance(store.value, ast.Constant)


def _has_other_key(target: ast.expr, keys: set[str]) -> bool:
    subscripts = (part.slice for part in ast.walk(target) if isinstance(part, ast.Subscript))
    named = {part.value for part in subscripts if isinstance(part, ast.Constant)}
    return bool(keys) and any(isinstance(key, str) and key not in keys for key in named)


class SourceIndex:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._parsed: dict[str, list[Statement]] = {}

    def line(self, file: str, number: int, function: str) -> Line:
        return Line(file, number, function, self._trace.sources.line(file, number))

    def quote(self, expression: ast.expr) -> str | None:
        """None unless a report may show all of it, so that what it shows can be pasted."""
        text = ast.unparse(expression)
        return text if self._trace.sources.may_quote and redact_code(text) == text else None

    def _in_file(self, file: str) -> list[Statement]:
        if file not in self._parsed:
            tree = parse(self._trace.sources.content(file) or b"")
            try:
                self._parsed[file] = list(_statements(tree, file, "<module>")) if tree else []
            except RecursionError:
                self._parsed[file] = []
        return self._parsed[file]

    def _users(self) -> Iterator[Statement]:
        for file in filter(self._trace.is_users, self._trace.sources.files):
            yield from self._in_file(file)

    def _line_of(self, statement: Statement) -> Line:
        return self.line(statement.file, statement.node.lineno, statement.function)

    def _at(self, frame: Frame) -> ast.stmt | None:
        nodes = (statement.node for statement in self._in_file(frame.file))
        return next((n for n in nodes if n.lineno <= frame.line <= (n.end_lineno or 0)), None)

    def joins_tensors(self, frame: Frame) -> bool | None:
        """None if the source is not at hand."""
        node = self._at(frame)
        if node is None:
            return None
        return any(last_name(call.func) in _JOINING for call in _calls(node))

    def is_in_joining_function(self, frame: Frame) -> bool:
        own = (each for each in self._in_file(frame.file) if each.function == frame.function)
        names = (last_name(call.func) for statement in own for call in _calls(statement.node))
        return any(name in _CONCATENATING for name in names)

    def extends_itself(self, frame: Frame) -> bool:
        """As in `total = torch.cat([total, new])`."""
        node = self._at(frame)
        return node is not None and any(
            value and _mentions(value, ast.unparse(target))
            for target, value, _ in _assignments(node)
        )

    def call_with(self, argument: str, *, where: str = "") -> tuple[Line, str] | None:
        """The one call that is passed this name, and what it calls. `where` narrows the callee."""
        found = [
            (self._line_of(statement), _dotted_name(call.func))
            for statement in self._users()
            for call in _calls(statement.node)
            if where in (callee := last_name(call.func) or "") and not callee.startswith("un")
            if any(last_name(passed) == argument for passed in call.args)
        ]
        return found[0] if len(found) == 1 else None

    def registration(self, table: str, hook: str) -> Line | None:
        """The call that adds to a table such as `_forward_hooks`, if the source leaves no doubt.

        `hook` is the name of the function in the table, or of the class of the object.
        """
        method = f"register{table.removesuffix('s')}"
        methods = {method, *_OTHER_REGISTRARS.get(method, ())}
        found = [
            (self._line_of(statement), call.args[0])
            for statement in self._users()
            for call in _calls(statement.node)
            if last_name(call.func) in methods and call.args
        ]
        name = hook.rpartition(".")[2]
        named = [line for line, passed in found if _callable_name(passed) == name]
        # Any other argument may be the hook under another name, but a lambda is only ever itself.
        lines = named or [line for line, passed in found if not isinstance(passed, ast.Lambda)]
        return lines[0] if len(lines) == 1 else None

    def runs_backward_on(self, name: str) -> bool:
        calls = (call.func for statement in self._users() for call in _calls(statement.node))
        methods = (func for func in calls if isinstance(func, ast.Attribute))
        return any(func.attr == "backward" and last_name(func.value) == name for func in methods)

    def retains_graphs(self) -> bool:
        calls = (call for statement in self._users() for call in _calls(statement.node))
        return any("retain_graph=True" in map(ast.unparse, call.keywords) for call in calls)

    def is_hook(self, function: str) -> bool:
        return self.call_with(function, where="hook") is not None

    def store_into(self, holder: HolderPath, allocating: set[tuple[str, int]]) -> Store | None:
        """The statement that puts memory into the holder, if the source leaves no doubt."""
        hops = holder.path.hops[: holder.level + 1 - holder.piles_up]
        queue = holder.path.first_level("queue")
        names = [
            level
            for level, hop in enumerate(hops[: len(hops) if queue is None else queue + 1])
            if hop.via is EdgeKind.ATTRIBUTE or (level and hops[level - 1].text in MODULE_TABLES)
        ]
        root = holder.root
        is_librarys = root.via is EdgeKind.FRAME and not self._trace.is_users(root.file)
        if not names or (is_librarys and holder.is_owned_by_package_of(root.file)):
            return None
        keys = {
            hop.text
            for hop in hops[names[-1] + 1 :]
            if hop.via is EdgeKind.KEY and "*" not in hop.text
        }
        stores = [
            Store(self._line_of(statement), *assignment)
            for statement in self._users()
            for assignment in _assignments(statement.node)
            if last_name(assignment[0]) == hops[names[-1]].text
            and not _has_other_key(assignment[0], keys)
        ]
        if holder.owner and holder.owner.package:  # setting a variable changes no attribute
            stores = [one for one in stores if one.adds or not isinstance(one.target, ast.Name)]
        is_variable = names[-1] == 1
        for prefer in (
            lambda store: not _initialises(store),
            lambda store: store.adds,
            lambda store: ("." not in ast.unparse(store.target).partition("[")[0]) == is_variable,
            lambda store: (store.line.file, store.line.line) in allocating,
            lambda store: (store.line.file, store.line.function) == (root.file, root.text),
            lambda store: is_variable and store.line.file == root.file,
        ):
            stores = list(filter(prefer, stores)) or stores
        certain = len(stores) == 1 and (stores[0].adds or not holder.piles_up)
        return stores[0] if certain and not _initialises(stores[0]) else None
