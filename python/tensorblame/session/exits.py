"""Lets a recording end before os._exit does, by which most forked children leave."""

import contextlib
import functools
import os
import posix
import threading
from collections.abc import Callable
from typing import Any

from tensorblame.extension import core

_PATIENCE_SECONDS = 5  # as os._exit is also how programs get out of a deadlock
_listeners: dict[int, list[Callable[[int], object]]] = {}  # by the process that they are for
_first_caller: dict[int, int] = {}  # a thread, likewise


def before_os_exit(listener: Callable[[int], object]) -> None:
    """It gets the status. A fork does not inherit it."""
    _hook()
    if listener not in (own := _listeners.setdefault(os.getpid(), [])):
        own.insert(0, listener)


def _leave(status: int) -> None:
    core.exit_in(_PATIENCE_SECONDS, status)
    if _first_caller.setdefault(os.getpid(), threading.get_ident()) != threading.get_ident():
        threading.Event().wait()  # the first call's status counts
    listeners = _listeners[os.getpid()]
    while listeners:
        listeners.pop(0)(status)


@functools.cache
def _hook() -> None:
    original = os._exit

    @functools.wraps(original)
    def hook(*args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(BaseException):  # the original words a wrong argument better
            (status,) = (*args, *kwargs.values())
            if os.getpid() in _listeners:
                _leave(status.__index__() % 256)
        original(*args, **kwargs)

    for module in (os, posix):
        vars(module)["_exit"] = hook
