"""A shell keeps each result, and the last error, under many names. A scan should see only one.

So the scan is told to ignore what has the aliases, and is given edited copies of the namespaces.
The error that ends a recording is no holder at all: its frames count as if they still ran.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CellType, TracebackType
from typing import Any

from tensorblame.model.scan import ObjectRole
from tensorblame.record.shell import ERROR_KEEPERS, RESULT_KEEPERS, running_shell

_RESULT_ALIAS = re.compile(r"_{1,3}|_\d+")


@dataclass
class StandIns:
    """The lists are flat, as are all inputs of the heap walk."""

    ignored: list[object] = field(default_factory=list)
    namespaces: list[object] = field(default_factory=list)
    detours: list[object] = field(default_factory=list)
    unwound: list[object] = field(default_factory=list)  # frames, innermost first
    roles: dict[int, ObjectRole] = field(default_factory=dict)  # by the id() of a detour


def _field(error: object, name: str) -> Any:
    return vars(BaseException)[name].__get__(error)


def _tracebacks(error: object) -> Iterator[TracebackType]:
    traceback = _field(error, "__traceback__")
    while traceback:
        yield traceback
        traceback = traceback.tb_next


class _NamespaceEditor:
    def __init__(self) -> None:
        self.stand_ins = StandIns()
        self._named: set[int] = {id(None)}

    def _copy(self, namespace: dict[str, Any]) -> dict[str, Any]:
        self.stand_ins.ignored.append(namespace)
        self.stand_ins.namespaces.append(copy := namespace.copy())
        return copy

    def _detour(self, holder: object, role: ObjectRole) -> object:
        """Have the walk try `holder` last, so that any name of the user's own is preferred."""
        self.stand_ins.detours.append(holder)
        self.stand_ins.roles[id(holder)] = role
        return holder

    def _name_once(
        self, namespace: dict[str, Any], name: str, value: object, role: ObjectRole
    ) -> None:
        if id(value) not in self._named:
            self._named.add(id(value))
            namespace[name] = self._detour(CellType(value), role)  # paths do not spell a cell

    def edit_last_error(self, role: ObjectRole) -> None:
        error = vars(sys).get("last_value")
        if not issubclass(type(error), BaseException):
            return
        namespace = self._copy(vars(sys))
        self._name_once(namespace, "last_value", error, role)
        self._named.update(map(id, _tracebacks(error)))
        for name in ("last_exc", "last_traceback"):
            self._name_once(namespace, name, namespace.pop(name, None), role)

    def unwind(self, ending: BaseException | None) -> None:
        pending, seen = [ending], {id(None)}
        while pending:
            if id(error := pending.pop()) not in seen:
                seen.add(id(error))
                self.stand_ins.ignored.append(error)
                self.stand_ins.unwound[:0] = [each.tb_frame for each in _tracebacks(error)][::-1]
                pending += (_field(error, "__cause__"), _field(error, "__context__"))

    def edit_shell(self, shell: Any) -> None:
        namespace, hidden = self._copy(shell.user_ns), shell.user_ns_hidden.copy()
        results = shell.history_manager.output_hist
        self.stand_ins.ignored += (shell.user_ns_hidden, results)
        self._named.update(map(id, (results, *results.values())))
        names = [name for name in ("Out", "_oh") if namespace.get(name) is results]
        for name in names:
            del namespace[name]
        namespace[names[0] if names else "Out"] = self._detour(results.copy(), "shell result")

        # What the user has assigned to `_` is not among the hidden values.
        for name in filter(_RESULT_ALIAS.fullmatch, hidden):
            if name in namespace and namespace[name] is hidden[name]:
                self._name_once(namespace, name, namespace.pop(name), "shell result")
        for name, value in hidden.items():
            if namespace.get(name) is not value:
                role: ObjectRole = "shell result" if _RESULT_ALIAS.fullmatch(name) else ""
                self._name_once(namespace, f"get_ipython().user_ns_hidden[{name!r}]", value, role)
        for keepers in (RESULT_KEEPERS, ERROR_KEEPERS):
            role = "shell result" if keepers is RESULT_KEEPERS else "shell error"
            for part, attributes in keepers.items():
                if (keeper := getattr(shell, part, None)) is not None:
                    self.stand_ins.ignored += (keeper, vars(keeper))
                    for attribute in attributes:
                        name = f"get_ipython().{part}.{attribute}"
                        self._name_once(namespace, name, getattr(keeper, attribute, None), role)


def without_aliases(ending: BaseException | None) -> StandIns:
    editor, shell = _NamespaceEditor(), running_shell()
    editor.unwind(ending)
    editor.edit_last_error("shell error" if shell else "")
    # A shell that is embedded in a function works on that function's variables.
    if shell and shell.history_manager and shell.user_ns is shell.user_global_ns:
        editor.edit_shell(shell)
    return editor.stand_ins
