"""What the source does with a holder: adds to it, starts it afresh, or uses what it collected."""

import ast
import re
from collections.abc import Collection
from functools import cached_property

from tensorblame.analysis.code.program import Call, Program
from tensorblame.analysis.code.statements import Scope, Statement, Write
from tensorblame.analysis.code.syntax import JOINING, arguments, callee, last_name, mentions, parts
from tensorblame.analysis.code.values import added_part
from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.names import Match, Names
from tensorblame.analysis.holders.ownership import Ownership
from tensorblame.model.trace import Trace

_REMOVING = {"pop", "popleft", "popitem", "remove", "clear", "heappop"}
_RESETTING = ("reset", "clear", "flush", "cache_clear", "free_memory")  # as libraries name it
_CLEARING = re.compile(r"\.clear\(\)|^del .*\[:\]")
_CONCATENATING = JOINING - {"stack", "append"}
_COMBINING = {*_CONCATENATING, "stack", "array", "pad_sequence", "save", "savez"}
_CHOOSING = {"argmax", "multinomial", "sample", "topk"}
_MOST_RUNS = 4  # a line that runs once can make a few tensors


def _is_size(node: ast.AST) -> bool:
    is_shape = isinstance(node, ast.Attribute) and node.attr == "shape" and not callee(node.value)
    return is_shape or callee(node) in ("len", "size", "numel")


def joins(statement: Statement) -> bool:
    return any(callee(call) in _CONCATENATING for call in statement.calls)


def extends_itself(statement: Statement) -> bool:
    """As in `total = torch.cat([total, new])`, or `total = joined(total, new)`."""
    return any(write.binds and mentions(write.value, write.target) for write in statement.writes)


def empties(statement: Statement) -> bool:
    """Whether what it assigns, if anything, is made from no variable, as `[]` or `0` is."""
    used = (
        part
        for write in statement.writes
        for part in parts(write.value, lambda n: type(n) is ast.keyword)
    )
    return statement.scope.variables.isdisjoint(getattr(part, "id", "") for part in used)


def calls_items(statement: Statement) -> bool:
    """Whether it calls each of what it goes through, as an ensemble does its models."""
    called = set(map(callee, ast.walk(statement.node)))
    return any(w.how == "each" and last_name(w.target) in called for w in statement.writes)


def feeds_back(statement: Statement) -> bool:
    """Whether its loop, inside no other, chooses a token and gives it to its next pass."""
    inside = [each for each in statement.scope.statements if each.loops & statement.loops]
    return len(statement.loops) == 1 and any(
        mentions(earlier.node, write.target)
        for index, choice in enumerate(inside)
        if any(callee(call) in _CHOOSING for call in choice.calls)
        for write in choice.writes
        for earlier in inside[:index]
    )


class Usage:
    def __init__(self, trace: Trace, program: Program, holder: HolderPath) -> None:
        self._trace, self.program, self.holder = trace, program, holder
        self._path = Ownership(trace, holder)
        self._names, self._level = Names(program, self._path), self._path.container
        self._is_variable = self._path.is_variable(self._path.named(self._level))

    def is_it(self, node: ast.AST | None, scope: Scope, level: int | None = None) -> bool:
        """The container, or else the object at that level of its path."""
        at = self._level if level is None else level
        return isinstance(node, ast.expr) and self._names.match(node, scope, at) is Match.YES

    def is_applied(
        self, call: ast.AST, scope: Scope, *functions: str, level: int | None = None
    ) -> bool:
        """Whether that calls one of them as a method of the holder, or with it first."""
        if not isinstance(call, ast.Call) or callee(call) not in functions:
            return False
        given = getattr(call.func, "value", None), *call.args[:1]
        return any(self.is_it(each, scope, level) for each in given)

    def _has_item(self, target: ast.expr, scope: Scope) -> bool:
        return isinstance(target, ast.Subscript) and self.is_it(target.value, scope)

    @cached_property
    def _writes(self) -> list[Write]:
        """Those that change it or replace it. Giving another variable what it has does neither."""
        writes, is_set_by = self.program.writes, self._names.is_set_by
        own = (
            w for w in writes if not w.binds or is_set_by(w.target, w.statement.scope, self._level)
        )
        return [write for write in own if self.is_it(write.target, write.statement.scope)]

    @cached_property
    def item_stores(self) -> list[Write]:
        writes = self.program.writes
        return [w for w in writes if w.binds and self._has_item(w.target, w.statement.scope)]

    @cached_property
    def additions(self) -> list[Statement]:
        return [w.statement for w in self._writes if not w.binds or added_part(w.value, w.target)]

    @cached_property
    def removals(self) -> list[Statement]:
        """Those that take items out, or assign to it something else than itself with more."""
        found = [write.statement for write in self._writes if write.statement not in self.additions]
        for each in self.program.statements:
            deleted = each.node.targets if isinstance(each.node, ast.Delete) else ()
            found += (each for call in each.calls if self.is_applied(call, each.scope, *_REMOVING))
            found += (each for target in deleted if self._has_item(target, each.scope))
        return found

    @cached_property
    def resets(self) -> list[Statement]:
        """Those that leave nothing of what it had."""
        assigned = {write.statement for write in self._writes}
        whole = (s for s in self.removals if s in assigned or _CLEARING.search(ast.unparse(s.node)))
        return [each for each in whole if not (joins(each) or extends_itself(each))]

    def _has_library_method(self, level: int, name: str) -> bool:
        classes = {"", *self.program.lineage(self._path.type_at(level))}
        return not any(each.owner in classes for each in self.program.functions_named(name))

    @cached_property
    def library_resets(self) -> list[Statement]:
        """Those that ask a library to empty it, or an object that has it. Lightning resets a
        metric that is logged as such."""
        levels, hops = range(1, self._level + 1), self._path.hops
        asked = (
            call.statement
            for call in self.program.calls_of(*_RESETTING)
            for level in levels
            if self.is_applied(call.node, call.statement.scope, *_RESETTING, level=level)
            if self._has_library_method(level, callee(call.node))
        )
        logged = (
            call.statement
            for call in self.program.calls_of("log", "log_dict")
            for given in arguments(call.node)
            for value in (given.values if isinstance(given, ast.Dict) else [given])
            for level in levels
            if hops[level].role == "module" and self.is_it(value, call.statement.scope, level)
        )
        return [*asked, *logged]

    def is_called_on_it(self, call: Call, function: Scope) -> bool:
        """And not on another object of that class."""
        if not function.receiver or function.name == self.holder.function:
            return True
        is_new = function.name == "__init__"
        owner = call.result if is_new else call.argument(function, function.receiver)
        return any(self.is_it(owner, call.statement.scope, n) for n in range(self._level + 1))

    def _is_read_in(self, node: ast.AST, scope: Scope) -> bool:
        """Whether that reads its variable or attribute, for more than its size."""
        level = self._path.named(self._level)
        return any(self.is_it(part, scope, level) for part in parts(node, _is_size))

    def _runs(self, call: Call) -> int:
        """How often its line has made a tensor. A function with no loop may be called from one."""
        at = call.statement.scope.file, call.node.lineno
        sites = (s for s in self._trace.sites if s.stack and (s.stack.file, s.stack.line) == at)
        return max((site.calls for site in sites), default=0)

    def uses_after(self, loops: Collection[ast.stmt]) -> list[Statement]:
        """Those that read its variable once those loops are over."""
        own = (each for each in self.program.statements if self._is_variable)
        last = {each.scope: each.line for each in own if not each.loops.isdisjoint(loops)}
        below = (each for scope in last for each in scope.statements if each.line > last[scope])
        return [s for s in below if self._is_read_in(getattr(s.node, "iter", s.node), s.scope)]

    @property
    def is_joined(self) -> bool:
        """Or saved, by a line that does not run again and again."""
        return any(
            (not self._is_variable) <= self._runs(call) <= _MOST_RUNS
            for call in self.program.calls_of(*_COMBINING)
            if call.node.args and not (call.statement.loops or call.statement in self.additions)
            if self._is_read_in(call.node.args[0], call.statement.scope)
        )
