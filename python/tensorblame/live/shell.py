"""All that depends on IPython's insides. It never imports IPython."""

import sys
from typing import Any


def running_shell() -> Any:
    """The IPython shell of this process, or None."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


# The parts of the shell that keep a result or an error, and the attributes in which they do.
RESULT_KEEPERS = {"displayhook": ("_", "__", "___"), "last_execution_result": ("result",)}
ERROR_KEEPERS = {
    "last_execution_result": ("error_in_exec", "error_before_exec"),
    "InteractiveTB": ("tb",),
}
