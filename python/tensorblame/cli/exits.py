"""Gives a gate the last word on the exit status, however the program leaves the process."""

import contextlib
import functools
import os
import posix
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from tensorblame.cli import stand_in
from tensorblame.cli.gate import CANNOT_JUDGE
from tensorblame.extension import core

_PATIENCE_SECONDS = 30  # for a report, as os._exit is how programs get out of a deadlock


# Takes what ended the program, and whether that is the end of the job. It reports, and returns the
# status that takes the place of 0.
Conclude = Callable[[BaseException | None, bool], int]


class Exits:
    """Making one hooks os._exit and os.exec* for good. In a forked child they are as before."""

    def __init__(self, conclude: Conclude) -> None:
        self._conclude = conclude
        self._pid = os.getpid()
        self._lock = threading.RLock()  # a signal handler may come in on the thread that holds it
        self._status: int | None = None
        self._exit, self._execv = os._exit, os.execv
        self._stand_in = [sys.executable, "-I", "-S", stand_in.__file__]
        core.replace_success(CANNOT_JUDGE)
        self._hook("_exit", self._on_exit)
        self._hook("execv", self._on_exec)
        self._hook("execve", self._on_exec)

    def conclude(self, ending: BaseException | None, *, is_whole_job: bool = True) -> int:
        """Only the first call reports. Other threads wait for it."""
        with self._lock:
            if self._status is None:
                self._status = CANNOT_JUDGE
                self._status = self._conclude(ending, is_whole_job)
                core.replace_success(self._status)
            return self._status

    def _hook(self, name: str, replacement: Callable[..., object]) -> None:
        original = getattr(posix, name)

        @functools.wraps(original)
        def hook(*args: Any, **kwargs: Any) -> None:
            if os.getpid() == self._pid:
                with contextlib.suppress(TypeError):  # the original words that better
                    replacement(*args, **kwargs)
            original(*args, **kwargs)

        for module in (os, posix):
            setattr(module, name, hook)

    def _on_exit(self, status: int) -> NoReturn:
        own = status.__index__() % 256 if hasattr(status, "__index__") else self._exit(status)
        final = own or CANNOT_JUDGE
        try:
            core.exit_in(_PATIENCE_SECONDS, final)
            self._lock.acquire()  # for good, so that no other thread ends the process first
            judged = self.conclude(SystemExit(own))
            final = own or judged
        finally:
            self._exit(final)

    def _on_exec(
        self, path: str | int, argv: list[str], env: Mapping[str, str] | None = None
    ) -> None:
        """The new program runs as a child, and this process stays to give the status."""
        path = f"/proc/self/fd/{path}" if isinstance(path, int) else path
        if not (argv and os.path.isfile(path) and os.access(path, os.X_OK)):
            return  # it will fail, as os.execvp expects of most folders that it tries
        status = self.conclude(None, is_whole_job=False) or CANNOT_JUDGE
        child = os.posix_spawn(path, argv, os.environ if env is None else env)
        stand_in.hold_signals()
        self._execv(sys.executable, [*self._stand_in, str(child), str(status)])
