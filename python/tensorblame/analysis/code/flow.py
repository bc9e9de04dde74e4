"""Where a value comes from. It errs towards too much, since it goes by names alone."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tensorblame.analysis.code.program import Call, Program, Variable, variable_of
from tensorblame.analysis.code.statements import Scope, Statement
from tensorblame.analysis.code.syntax import callee, has_no_graph, is_plain, parts

Use = tuple[Statement, ast.AST]

_BACKWARD = ("backward", "manual_backward", "grad")
# A library calls these, and may run backward() on what they return.
_GIVING_LOSSES = ("training_step", "compute_loss")
_GIVING_OUTPUTS = ("forward", "__call__", "closure")


@dataclass
class Inputs:
    """All that some values are computed from."""

    statements: set[Statement] = field(default_factory=set)
    variables: set[Variable] = field(default_factory=set)


def _inputs(
    program: Program, uses: Iterable[Use], skip: Callable[[ast.AST], bool], *, enters_calls: bool
) -> Inputs:
    found, pending = Inputs(), list(uses)
    done: set[object] = set()  # the writes, parameters and functions that have been followed

    def is_new(step: object) -> bool:
        was_done = step in done
        done.add(step)
        return not was_done

    while pending:
        statement, value = pending.pop()
        for part in parts(value, skip):
            # Merely handing a variable on makes nothing, though that line is on every stack.
            if enters_calls or isinstance(part, ast.Call | ast.BinOp | ast.Subscript):
                found.statements.add(statement)
            if enters_calls and isinstance(part, ast.Call) and is_new(callee(part)):
                functions = program.functions_named(callee(part))
                pending += (result for function in functions for result in function.results)
            is_name = isinstance(part, ast.Name | ast.Attribute)
            if not (is_name and (variable := variable_of(part, statement.scope))):
                continue
            found.variables.add(variable)
            home, name = variable
            if home == "." and not is_new((variable, "writes")):
                continue
            writes = filter(is_new, program.writes_seen_by(statement, variable))
            pending += ((write.statement, write.value) for write in writes)
            is_given = isinstance(home, Scope) and name in home.parameters and name != home.receiver
            if isinstance(home, Scope) and is_given and is_new(variable):
                pending += program.passed_to(home, name)
    return found


def makers_of(program: Program, statement: Statement, value: ast.AST) -> set[Statement]:
    """The statements that compute the value. One that calls a function stands for all in it."""
    return _inputs(program, [(statement, value)], is_plain, enters_calls=False).statements


def may_change(program: Program, statement: Statement, value: ast.AST) -> bool:
    """Whether it is computed or assigned anew as the job goes on, and so is no mere setting."""
    found = _inputs(program, [(statement, value)], lambda _: False, enters_calls=False)
    is_reassigned = any(len(program.writes_to(variable)) > 1 for variable in found.variables)
    return is_reassigned or any(map(program.may_repeat, found.statements))


def backward_calls(program: Program) -> list[Call]:
    return program.calls_of(*_BACKWARD)


def inputs_of_backward(program: Program, *, ran_backward: bool) -> Inputs:
    """What gradients may flow through. `ran_backward` is whether the run shows any such pass."""
    uses: list[Use] = [(call.statement, call.node) for call in backward_calls(program)]
    names = _GIVING_LOSSES + _GIVING_OUTPUTS * bool(uses or ran_backward)
    uses += (each for name in names for f in program.functions_named(name) for each in f.results)
    return _inputs(program, uses, has_no_graph, enters_calls=True)
