"""The cap that a program puts on a container by hand."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorblame.analysis.code.program import Program, variable_of
from tensorblame.analysis.code.statements import Scope, Statement
from tensorblame.analysis.code.syntax import lookup_of, method_of
from tensorblame.analysis.code.values import entry
from tensorblame.analysis.holders.usage import Usage

_ARITHMETIC: dict[type, Callable[[float, float], float]]
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_BY_SIZE = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq)
_DEEPEST = 8  # names that lead to names
_UNKNOWN = math.nan


class Cap(NamedTuple):
    statement: Statement
    number: int | None  # None if the source does not show it
    counts_items: bool  # rather than rows or bytes


def _comparisons(statement: Statement) -> set[tuple[ast.expr, ast.expr, bool]]:
    """The two sides of each test that decides whether it runs, and the branch that it is in."""
    tests = [
        (node.test, not node.orelse or statement.line < node.orelse[0].lineno)
        for node in statement.around
        if isinstance(node, ast.If | ast.While)
    ]
    tests += (
        (node.test, False)
        for other in statement.scope.statements
        if isinstance(node := other.node, ast.If) and node.body[-1].lineno < statement.line
        if isinstance(node.body[-1], ast.Return | ast.Continue)
        if statement.blocks[: len(other.blocks)] == other.blocks
    )
    return {
        (part.left, part.comparators[0], branch)
        for test, branch in tests
        for part in ast.walk(test)
        if isinstance(part, ast.Compare) and isinstance(part.ops[0], _BY_SIZE)
    }


def _guarded(usage: Usage, sizes: dict[str, int]) -> Iterator[tuple[Statement, ast.expr, bool]]:
    """By a test, under which it evicts, overwrites or does all its adding. Which way the test goes
    need not be read, since the run shows that it grows while it is below the limit."""
    stores = [write.statement for write in usage.item_stores]
    adding = usage.additions or stores
    guards = [(each, _comparisons(each)) for each in usage.removals]
    guards += [(adding[0], set.intersection(*map(_comparisons, adding)))] if adding else []
    overwrites = {test[:2] for each in stores if usage.additions for test in _comparisons(each)}
    for statement, tests in guards:
        for left, right, _ in sorted(tests, key=lambda test: test[0].col_offset):
            for count, limit in (left, right), (right, left):
                is_length = usage.is_applied(count, statement.scope, "len")
                is_counter = hasattr(count, "attr") and getattr(limit, "attr", "") in sizes
                if is_length or is_counter or (count, limit) in overwrites:
                    yield statement, limit, is_length


def _kept_by(cut: ast.expr | None, *, deletes: bool) -> Iterator[ast.expr]:
    """The `n` of `x = x[-n:]`, `x = sorted(x)[:n]`, `del x[:-n]` and `del x[n:]`."""
    while cut and (method := method_of(cut)):  # .clone()
        cut = method[0]
    index = getattr(cut, "slice", None)
    for part in getattr(index, "elts", [index]):
        if isinstance(part, ast.Slice) and not (part.lower and part.upper):
            start, stop = (part.upper, part.lower) if deletes else (part.lower, part.upper)
            if isinstance(start, ast.UnaryOp):
                yield start.operand
            elif stop and not isinstance(stop, ast.UnaryOp):
                yield stop


def _limits(usage: Usage, sizes: dict[str, int]) -> Iterator[tuple[Statement, ast.expr, bool]]:
    yield from _guarded(usage, sizes)
    for statement in usage.removals:
        deletes = isinstance(node := statement.node, ast.Delete)
        cut = node.targets[0] if isinstance(node, ast.Delete) else getattr(node, "value", None)
        yield from ((statement, limit, True) for limit in _kept_by(cut, deletes=deletes))
    for write in () if usage.additions else usage.item_stores:  # as in x[i % n] = y
        index = getattr(write.target, "slice", None)
        if isinstance(index, ast.BinOp) and isinstance(index.op, ast.Mod):
            yield write.statement, index.right, True


def number_of(program: Program, node: ast.expr, scope: Scope, depth: int = _DEEPEST) -> float:
    """Not a number unless all of its origins in the source agree on one."""
    if isinstance(node, ast.Constant) or not depth:
        value = getattr(node, "value", None)
        return float(min(value, 2**63)) if isinstance(value, int | float) else _UNKNOWN
    if isinstance(node, ast.BinOp):
        left, right = (
            number_of(program, side, scope, depth - 1) for side in (node.left, node.right)
        )
        if isinstance(node.op, ast.Pow) and 0 < left <= 1024 and 0 < right < 64:
            return math.pow(left, right)
        return _ARITHMETIC[type(node.op)](left, right) if type(node.op) in _ARITHMETIC else _UNKNOWN
    origins: list[tuple[Scope, ast.expr]] = []
    if (lookup := lookup_of(node)) and isinstance(key := lookup[1], ast.Constant):
        parts = ((each.scope, part) for each in program.statements for part in each.nodes)
        origins += ((at, found) for at, part in parts if (found := entry(part, str(key.value))))
    elif not lookup and (variable := variable_of(node, scope)):
        for write in program.writes_to(variable):
            is_plain = write.how == "assign" and write.is_whole
            origins.append((write.statement.scope, write.value if is_plain else ast.Constant(None)))
        if isinstance(home := variable[0], Scope) and variable[1] in home.parameters:
            origins += ((at.scope, value) for at, value in program.passed_to(home, variable[1]))
            origins += [] if origins else home.default_of(variable[1])
    numbers = {number_of(program, value, at, depth - 1) for at, value in origins}
    return numbers.pop() if len(numbers) == 1 else _UNKNOWN


def cap_of(usage: Usage, items: int) -> Cap | None:
    """Unless it has been seen with more items than that allows, as then it does not work."""
    sizes = dict(usage.holder.owner.sizes if usage.holder.owner else ())
    for statement, limit, counts_items in _limits(usage, sizes):
        seen = sizes.get(getattr(limit, "attr", ""))
        number = seen or number_of(usage.program, limit, statement.scope)
        if not math.isfinite(number):
            return Cap(statement, None, counts_items)
        if number >= max(items - 1, 2):
            return Cap(statement, int(number), counts_items)
    return None
