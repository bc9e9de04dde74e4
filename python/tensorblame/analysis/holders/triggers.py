"""What sets off a statement that starts a holder afresh."""

import ast
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from tensorblame.analysis.code.flow import may_change
from tensorblame.analysis.code.statements import Statement
from tensorblame.analysis.code.syntax import callee
from tensorblame.analysis.holders.caps import number_of
from tensorblame.analysis.holders.usage import Usage

AWAITED = object()
_CALLS = 4  # between a loop and a reset


def _needs(test: ast.expr, wanted: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The parts of a test, each with the value that it must have."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _needs(test.operand, not wanted)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == wanted:
        yield from (need for part in test.values for need in _needs(part, wanted))
    else:
        yield test, wanted


def _is_turned_off(usage: Usage, statement: Statement, guards: list[ast.If]) -> bool:
    """By a variable that the source gives one value. An attribute may be set from outside."""
    for guard in guards:
        in_body = not guard.orelse or statement.line < guard.orelse[0].lineno
        for part, wanted in _needs(guard.test, in_body):
            is_plain = isinstance(part, ast.Name | ast.Constant)
            if is_plain and number_of(usage.program, part, statement.scope) == (not wanted):
                return True
    return False


def _waits_for(
    usage: Usage, statement: Statement, guards: list[ast.If], steps: int
) -> Literal["event", "setting"] | None:
    """An event is such as a new best score, or an nth pass. None if its turn cannot be to come."""
    program, scope = usage.program, statement.scope
    nodes = [node for guard in guards for node in ast.walk(guard.test)]
    if periods := [n.right for n in nodes if isinstance(n, ast.BinOp) and type(n.op) is ast.Mod]:
        return None if all(number_of(program, each, scope) < steps for each in periods) else "event"
    sets_up = any(callee(node) == "hasattr" or usage.is_it(node, scope) for node in nodes)
    if sets_up or _is_turned_off(usage, statement, guards):
        return None
    return "event" if any(may_change(program, statement, at.test) for at in guards) else "setting"


def triggers(usage: Usage, reset: Statement, steps: int, depth: int = _CALLS) -> set[object]:
    """AWAITED, the loops that run it in each pass, or the name of a class whose method the source
    never calls. The holder has grown for so many `steps` without it."""
    scope, inner = reset.scope, takewhile(lambda n: n not in reset.loops, reversed(reset.around))
    if not depth or any(isinstance(node, ast.IfExp | ast.BoolOp) for node in reset.nodes):
        return set()
    guards = [node for node in inner if isinstance(node, ast.If)]
    if guards and (awaited := _waits_for(usage, reset, guards, steps)) != "setting":
        return {AWAITED} if awaited else set()
    found: set[object] = set()
    if reset.loops:
        found.add(max(reset.loops, key=reset.around.index))
    elif calls := usage.program.callers(scope):
        for call in (call for call in calls if usage.is_called_on_it(call, scope)):
            found |= triggers(usage, call.statement, steps, depth - 1)
    elif scope.owner and scope.name != "__init__":
        found.add(scope.owner)
    if scope.name == usage.holder.function:  # a later call gets another variable
        found.discard(AWAITED)
    # A loop or a hook may have come by already, and found the setting off.
    return found & {AWAITED} if guards else found
