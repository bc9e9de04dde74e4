"""Recognises the errors that mean memory ran out. It needs no torch."""

import re
import threading
from collections.abc import Callable

from tensorblame.extension import core

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|_ALLOC(?:ATION)?_FAILED|Allocation on device"
    r"|Failed to CUDA calloc",
    re.IGNORECASE,
)
# These have other causes too. PyTorch ends with the first ones when it has swallowed the refusal of
# cuDNN's workspace, and a pluggable allocator throws the last.
_MAY_HIDE_REFUSAL = re.compile(
    r"unable to find (?:an engine|a valid cuDNN algorithm)|CUDNN_STATUS_NOT_SUPPORTED"
    r"|std::bad_alloc",
    re.IGNORECASE,
)
_HID_REFUSAL = "_tensorblame_hid_refusal"
_HOST_PACKAGES = ("builtins", "numpy")
_LONGEST_MESSAGE = 4000


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the program's own class may fail at this
        return ""


def may_hide_refusal(message: str) -> bool:
    return _MAY_HIDE_REFUSAL.search(message) is not None


def _says_out_of_memory(line: str, error: BaseException) -> bool:
    if _OUT_OF_MEMORY.search(line):
        return True
    if may_hide_refusal(line) and core.standing_refusal() is not None:
        vars(error)[_HID_REFUSAL] = True  # only a running recording can tell
    return may_hide_refusal(line) and _HID_REFUSAL in vars(error)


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
            lines = _text(candidate).splitlines()
            lines = [line for line in lines if _says_out_of_memory(line, candidate)]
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
