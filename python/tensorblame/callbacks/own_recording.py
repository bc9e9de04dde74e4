"""The recording that a callback starts if there is none for it to use."""

import atexit
import contextlib
import multiprocessing
import sys
from multiprocessing.util import Finalize
from typing import Any

from tensorblame.errors import NestingError
from tensorblame.extension import core
from tensorblame.record.isolation import isolated
from tensorblame.record.recording import Recording
from tensorblame.record.shell import is_inside_cell, running_shell
from tensorblame.session.ownership import Owner, session

_unhook = contextlib.ExitStack()


@isolated
def join_or_start() -> Recording | None:
    """The post-mortem's recording gives way, as it reports nothing else."""
    if session.current in (None, session.recording_of(Owner.POSTMORTEM, Owner.ATTACH)):
        with contextlib.suppress(NestingError):  # another thread came first
            session.start_with_children(Owner.CALLBACK)
            _hook_endings()
    return session.current


@isolated
def finish(error: BaseException | None) -> None:
    """Print the report, unless the recording is somebody else's."""
    _unhook.close()
    if recording := session.recording_of(Owner.CALLBACK):
        session.finish(recording, error)


def _hook_endings() -> None:
    """Hugging Face's Trainer tells its callbacks of no error."""
    _unhook.close()
    atexit.register(_at_exit)
    _unhook.callback(atexit.unregister, _at_exit)
    if multiprocessing.parent_process():  # a forked one runs no atexit handlers
        _unhook.callback(Finalize(None, _at_exit, exitpriority=0).cancel)
    if shell := running_shell():
        shell.events.register("post_run_cell", _after_cell)
        _unhook.callback(shell.events.unregister, "post_run_cell", _after_cell)


def _at_exit() -> None:
    """A launcher such as mp.spawn catches the error, but a refusal that still stands tells it."""
    error = getattr(sys, "last_value", None)
    if error is None and (device := core.standing_refusal()) is not None:
        error = RuntimeError(f"CUDA out of memory. Tried to allocate a tensor on GPU {device}.")
    finish(error)


def _after_cell(result: Any) -> None:
    if not is_inside_cell():
        finish(result and result.error_in_exec)
