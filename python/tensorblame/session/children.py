"""Has the children of this process recorded too, however they are started.

Each Python of a job imports it at start-up, so it imports next to nothing until torch is.
A ticket, from record/family.py, tells a child where its trace goes.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from importlib import import_module

from tensorblame.record.torch_api.import_hook import ImportWatch
from tensorblame.session.startup import FOLDER, with_startup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tensorblame.session.follower import Follower

_VARIABLE = "TENSORBLAME_JOB"  # startup/sitecustomize.py has it too
_SESSION = "tensorblame.session.ownership"
_joined: str | None = None
_torch_watch: ImportWatch | None = None


def joined() -> str | None:
    """The ticket that this process came with."""
    return _joined


def ticket() -> str | None:
    """The one that its children get."""
    return os.environ.get(_VARIABLE)


def invite(new_ticket: str) -> Callable[[], None]:
    """Returns the function that undoes it."""
    outer, path = ticket(), os.environ.get("PYTHONPATH")
    _hook_launchers()
    os.environ.update({_VARIABLE: new_ticket, "PYTHONPATH": with_startup(path)})

    def withdraw() -> None:
        _set(_VARIABLE, outer)
        if not outer:
            parts = os.environ.get("PYTHONPATH", "").split(os.pathsep)
            rest = os.pathsep.join(part for part in parts if part != FOLDER)
            _set("PYTHONPATH", rest or (path and None))

    return withdraw


def take_ticket() -> str | None:
    """Makes the ticket that this process was started with its own."""
    global _joined
    if _torch_watch:
        _torch_watch.cancel()
    _joined = ticket()
    return _joined


def join() -> None:
    """Record this process from when it has torch, if it has a ticket."""
    global _torch_watch
    if take_ticket():
        _hook_launchers()
        _torch_watch = ImportWatch("torch", _start_recording, before=_load_core)


def _set(variable: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(variable, None)
    else:
        os.environ[variable] = value


def _follower() -> "Follower":
    follower: Follower = import_module(_SESSION).session.follower
    return follower


def _load_core() -> None:
    """Before PyTorch's libraries, as a process that has only those is taken to be unrecorded."""
    with contextlib.suppress(Exception):
        import_module("tensorblame.extension")


def _start_recording() -> None:
    with contextlib.suppress(Exception):  # the core is not built for this Python
        _follower().follow()


@functools.cache
def _hook_launchers() -> None:
    """For good. Without a ticket the hooks change nothing."""
    ImportWatch("subprocess", _hook_subprocess)
    ImportWatch("multiprocessing.process", _hook_multiprocessing)


def _hook_subprocess() -> None:
    """Many launchers copy the environment, and then put in a PYTHONPATH of their own."""
    popen: Any = sys.modules["subprocess"].Popen
    original, place_of_env = popen._execute_child, 7

    @functools.wraps(original)
    def execute_child(*args: "Any", **kwargs: "Any") -> object:
        env = args[place_of_env] if len(args) > place_of_env else None
        if ticket() and type(env) is dict and _VARIABLE in env and b"PYTHONPATH" not in env:
            path = os.fsdecode(env.get("PYTHONPATH", ""))
            env = {**env, "PYTHONPATH": with_startup(path)}
            args = (*args[:place_of_env], env, *args[place_of_env + 1 :])
        return original(*args, **kwargs)

    popen._execute_child = execute_child


class _Ticket:
    """Goes to each new Process, since a fork server has the environment of an earlier time."""

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return (_arrive, (ticket(),)) if ticket() else (int, ())


def _arrive(new_ticket: str) -> _Ticket:
    if new_ticket != ticket():
        invite(new_ticket)
        join()
    return _Ticket()


def _hook_multiprocessing() -> None:
    """A Process keeps its error from sys.excepthook, and torch's spawn turns it into an exit."""
    module = sys.modules["multiprocessing.process"]
    module.current_process()._config["tensorblame"] = _Ticket()
    original = module.BaseProcess._bootstrap

    @functools.wraps(original)
    def bootstrap(process: "Any", *args: "Any", **kwargs: "Any") -> object:
        if ticket():
            process._config["tensorblame"] = _Ticket()
            process.run = functools.partial(_run_to_its_error, process.run)
        return original(process, *args, **kwargs)

    module.BaseProcess._bootstrap = bootstrap


def _run_to_its_error(run: Callable[[], object]) -> None:
    if _SESSION in sys.modules:
        _follower().before_target()
    try:
        run()
    except BaseException as error:
        if _SESSION in sys.modules:
            is_exit = isinstance(error, SystemExit) and error.code and error.__context__
            _follower().end(error.__context__ if is_exit else error)
        raise
