"""All that depends on IPython's insides. It never imports IPython."""

import linecache
import sys
import traceback
from typing import Any, NamedTuple

_SHELL_MODULE = "IPython.core.interactiveshell"


def running_shell() -> Any:
    """The IPython shell of this process, or None."""
    module = sys.modules.get(_SHELL_MODULE)
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def is_inside_cell() -> bool:
    """Whether the code of a cell is among the callers."""
    run_code = sys.modules[_SHELL_MODULE].InteractiveShell.run_code.__code__
    return any(frame.f_code is run_code for frame, _ in traceback.walk_stack(sys._getframe()))


# The parts of the shell that keep a result or an error, and the attributes in which they do.
RESULT_KEEPERS = {"displayhook": ("_", "__", "___"), "last_execution_result": ("result",)}
ERROR_KEEPERS = {
    "last_execution_result": ("error_in_exec", "error_before_exec"),
    "InteractiveTB": ("tb",),
}


class Cell(NamedTuple):
    file: str  # as Python knows it; there is no such file
    name: str
    source: str


def _cell_numbers(shell: Any) -> dict[str, int]:
    return getattr(shell.compile, "_filename_map", {})


def cell_files(shell: Any) -> list[str]:
    return list(_cell_numbers(shell))


def cell_source(file: str) -> str:
    return "".join(linecache.getlines(file))


def cells_of(shell: Any) -> list[Cell]:
    """All that the shell has compiled, the latest first."""
    inputs = shell.history_manager.input_hist_parsed if shell.history_manager else []
    cells = {}
    for file, number in sorted(_cell_numbers(shell).items(), key=lambda entry: entry[1]):
        source = cell_source(file)
        # Code that a magic or the front end runs borrows the number of a cell.
        is_input = number < len(inputs) and inputs[number].strip() == source.strip()
        name = f"In [{number}]" if is_input else file
        cells[name] = Cell(file, name, source)
    return list(reversed(cells.values()))
