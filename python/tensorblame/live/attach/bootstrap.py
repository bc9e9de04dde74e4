"""The first code that runs in the job, on a thread of its own.

The job gets the text of this file, as it may not have tensorblame on its path. So it imports only
modules that torch has loaded, or that are built in.

The two processes talk through a folder that only the job's owner can enter. `attach` holds a lock
on it while it lives, and whoever leaves last removes it.
"""

import atexit
import contextlib
import fcntl
import importlib
import importlib.machinery
import importlib.util
import json
import os
import shutil
import sys
import threading
from typing import Any

REQUEST, ANSWER, STOP = "request", "answer", "stop"
ACCEPTED, RECORDING, DONE, FAILED = "accepted", "recording", "done", "failed"

_PACKAGE = "tensorblame"
_DEPENDENCIES = ("msgspec", "psutil")
_LONGEST_FAREWELL = 30  # seconds for which the job's exit waits for this thread


class _Refused(Exception):
    """Its message is for the user."""


class Visit:
    """The job's side of one request. It keeps no descriptor, as the job may close or fork them."""

    def __init__(self, folder: str) -> None:
        self._folder, self._pid = folder, os.getpid()
        self.job_is_ending = False
        self._is_over = threading.Event()

    def has_listener(self) -> bool:
        try:
            fd = os.open(self._folder, os.O_RDONLY)
            try:
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            finally:
                os.close(fd)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def is_wanted(self) -> bool:
        is_stopped = self.job_is_ending or os.path.exists(os.path.join(self._folder, STOP))
        return not is_stopped and self.has_listener()

    def answer(self, stage: str, **facts: object) -> None:
        path = os.path.join(self._folder, ANSWER)
        with contextlib.suppress(OSError):
            with open(f"{path}.part", "xb") as file:
                file.write(json.dumps({"stage": stage, **facts}).encode())
            os.replace(f"{path}.part", path)

    def leave(self) -> None:
        if not self.has_listener():
            shutil.rmtree(self._folder, ignore_errors=True)
        if not self.job_is_ending:
            atexit.unregister(self.end_before_exit)
        self._is_over.set()

    def end_before_exit(self) -> None:
        """Python would kill this thread wherever it stands, which C++ code does not survive."""
        if os.getpid() == self._pid:
            self.job_is_ending = True
            self._is_over.wait(_LONGEST_FAREWELL)


def _check_environment() -> None:
    if not any(thread.is_alive() and not thread.daemon for thread in threading.enumerate()):
        raise _Refused("it is ending")
    if not sys.modules.get("torch"):
        raise _Refused("it has not imported torch")
    importlib.import_module("torch")  # waits for an import that is under way
    for name in _DEPENDENCIES:
        if not importlib.util.find_spec(name):
            raise _Refused(
                f"its environment has no {name}. Install it with "
                f"`{sys.executable} -m pip install {name}`. The job needs no restart."
            )


def _check_modules(standard: list[str]) -> None:
    """An import of ours must not run a file of the user's that has a standard module's name."""
    library = os.path.dirname(os.__file__)
    before = sys.path[: sys.path.index(library)] if library in sys.path else []
    for name in sorted(set(standard) - {*sys.modules, *sys.builtin_module_names}):
        spec = importlib.machinery.PathFinder.find_spec(name, before)
        if spec and spec.loader and not str(spec.origin).startswith(library):
            raise _Refused(f"{spec.origin} hides the standard module {name}. Rename it for now.")


def _load_package(folder: str) -> None:
    """From where `attach` has it, with no change to sys.path."""
    start = os.path.join(folder, "__init__.py")
    if package := sys.modules.get(_PACKAGE):
        if not (package.__file__ and os.path.samefile(package.__file__, start)):
            raise _Refused(
                f"it has loaded another tensorblame, {package.__file__}. Attach with that one: "
                f"{sys.executable} -m tensorblame attach {os.getpid()}"
            )
        return
    spec: Any = importlib.util.spec_from_file_location(_PACKAGE, start)
    package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    sys.modules.setdefault(_PACKAGE, package)


def _record(
    visit: Visit, package: str, standard: list[str], options: dict[str, Any]
) -> dict[str, Any]:
    if not visit.is_wanted():
        raise _Refused("it is no longer asked for")
    visit.answer(ACCEPTED)
    _check_environment()
    _check_modules(standard)
    _load_package(package)
    from tensorblame.live.attach.guest import record

    atexit.register(visit.end_before_exit)  # again, to come before the handler of those imports
    return record(visit, **options)


def _serve(visit: Visit, *request: Any) -> None:
    try:
        visit.answer(**_record(visit, *request))
    except _Refused as reason:
        visit.answer(FAILED, reason=str(reason))
    except BaseException as error:
        visit.answer(FAILED, reason=f"tensorblame could not be loaded into it: {error!r}")
    finally:
        visit.leave()


def serve(folder: str, package: str, standard: list[str], options: dict[str, Any]) -> None:
    """It prints nothing. `standard` has the standard modules that `attach` itself uses."""
    os.unlink(os.path.join(folder, REQUEST))  # raises if it is withdrawn, or taken already
    visit = Visit(folder)
    atexit.register(visit.end_before_exit)
    # The calling thread is unknown to `threading`, which would list it for good once asked.
    arguments = visit, package, standard, options
    thread = threading.Thread(target=_serve, args=arguments, name="tensorblame attach", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        visit.answer(FAILED, reason=f"it cannot start a thread: {error}")
        visit.leave()
