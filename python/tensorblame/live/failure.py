"""Recognises the errors that mean memory ran out. It needs no torch."""

import re
import threading
from collections.abc import Callable

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|_ALLOC(?:ATION)?_FAILED|Allocation on device"
    r"|Failed to CUDA calloc|Unable to find a valid cuDNN algorithm",
    re.IGNORECASE,
)
_HOST_PACKAGES = ("builtins", "numpy")
_LONGEST_MESSAGE = 4000


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the program's own class may fail at this
        return ""


def out_of_memory_message(error: BaseException | None) -> str | None:
    """The message of this error, or of the one that it was raised from, if memory ran out."""
    for candidate in (error, getattr(error, "__cause__", None)):
        if isinstance(candidate, MemoryError):
            # Other libraries, such as CuPy, derive errors about a device from it.
            package = type(candidate).__module__.partition(".")[0]
            name = "MemoryError" if package in _HOST_PACKAGES else f"{package}'s MemoryError"
            return f"{name}: {_text(candidate)}"[:_LONGEST_MESSAGE]
        if isinstance(candidate, RuntimeError):
            # DataParallel puts a whole traceback before the line that matters.
            lines = [line for line in _text(candidate).splitlines() if _OUT_OF_MEMORY.search(line)]
            if lines:
                return lines[-1][:_LONGEST_MESSAGE]
    return None


class ThreadErrorHook:
    """Hears of each error that ends a thread, after the hook that was there before."""

    def __init__(self, listener: Callable[[BaseException | None], None]) -> None:
        self._listener: Callable[[BaseException | None], None] | None = listener
        self._previous, threading.excepthook = threading.excepthook, self

    def __call__(self, arguments: threading.ExceptHookArgs) -> None:
        self._previous(arguments)
        if self._listener:
            self._listener(arguments.exc_value)

    def remove(self) -> None:
        self._listener = None
        if threading.excepthook is self:
            threading.excepthook = self._previous
