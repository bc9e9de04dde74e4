"""What a program calls."""

import atexit
import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from tensorblame.analysis.holders.inventory import inventory
from tensorblame.errors import TensorblameError, say
from tensorblame.extension import core
from tensorblame.model.scan import stand_in_device
from tensorblame.record.cells import CellAwareRecording
from tensorblame.record.isolation import isolated
from tensorblame.record.origins import apply_origin_rules
from tensorblame.record.recording import DEFAULT_CAP, Recording
from tensorblame.record.shell import running_shell
from tensorblame.record.torch_api import dynamo
from tensorblame.record.torch_api.support import importing_torch_api
from tensorblame.report import Holders, Report
from tensorblame.session import postmortem
from tensorblame.session.conclude import finish, report_so_far, unknown_report
from tensorblame.wording.holders import word_inventory

P = ParamSpec("P")
R = TypeVar("R")

# Those who start recordings of their own, which one that lasts until exit would shut out.
step_only_marks_for: set[str] = set()
_recording_of_steps: Recording | None = None


class Run:
    """A recording of one `with` block. Make one with profile()."""

    def __init__(self, path: str | None, cap: int, kernels: bool) -> None:
        self._path, self._cap, self._kernels = path, cap, kernels
        self._recording: Recording | None = None
        self._report: Report | None = None

    @isolated
    def __enter__(self) -> "Run":
        end_recording_of_steps()
        self._recording = CellAwareRecording(
            self._path, started_by="profile()", cap=self._cap, kernels=self._kernels
        )
        self._report = None
        return self

    @isolated
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._recording:
            self._report = finish(self._recording, error)
            postmortem.mark_reported(error)
            postmortem.resume()

    @dynamo.never_compiled
    def step(self) -> None:
        """Mark the end of a step."""
        if not dynamo.is_tracing() and self._recording and self._recording is Recording.current:
            core.mark_step()

    @isolated
    def report(self) -> Report:
        """The report on the block, or inside the block, on the run so far."""
        if self._recording and self._recording.is_running:
            return report_so_far(self._recording)
        if self._recording is None:
            raise TensorblameError("there is no report: use `with tensorblame.profile() as run:`")
        return self._report or unknown_report()


def profile(
    path: str | os.PathLike[str] | None = None, *, full: bool = False, kernels: bool = True
) -> Run:
    """Record a `with` block and print the report when it ends.

    With a `path` the trace is kept. `full` keeps every event in it with no cap on its size,
    times every kernel and scans the whole heap. `kernels=False` leaves kernel launches out.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise TensorblameError(
            f"profile() takes the path of a trace, not a {type(path).__name__}. "
            "To decorate a function, use @tensorblame.step."
        )
    if path == "":
        raise TensorblameError("profile() was given an empty path. Give none to keep no trace.")
    return Run(None if path is None else os.fspath(path), 0 if full else DEFAULT_CAP, kernels)


@functools.cache
def _record_until_exit() -> None:
    """Runs once: a forked worker, or a program whose recording has failed, is left alone."""
    global _recording_of_steps
    try:
        _recording_of_steps = CellAwareRecording(None, started_by="@step")
    except TensorblameError as error:
        if not Recording.current:
            say(f"tensorblame: {error}")
        return
    # An interactive shell also leaves an error there, which the program has long outlived.
    atexit.register(
        lambda: end_recording_of_steps(
            None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        )
    )


def end_recording_of_steps(error: BaseException | None = None) -> None:
    """What @step began unasked gives way to a recording that the program asks for."""
    if _recording_of_steps:
        finish(_recording_of_steps, error)


@isolated
def _record_if_free() -> None:
    if Recording.is_free() and not step_only_marks_for:
        _record_until_exit()


def is_plain_function(function: object) -> bool:
    deferring = (
        inspect.isgeneratorfunction,
        inspect.iscoroutinefunction,
        inspect.isasyncgenfunction,
    )
    return callable(function) and not any(is_kind(function) for is_kind in deferring)


def step(function: Callable[P, R]) -> Callable[P, R]:
    """Make each call of the function one step.

    If nothing is recording at the first call, recording starts, and is reported on at exit.
    """
    if not is_plain_function(function):
        raise TensorblameError(
            "@tensorblame.step needs a plain function, whose work is done when it returns. "
            "Elsewhere, call run.step() inside `with tensorblame.profile() as run:`."
        )
    recorded_before = False

    @dynamo.called_while_tracing
    @dynamo.never_compiled
    def _tensorblame_begins() -> bool:
        nonlocal recorded_before
        if not recorded_before:
            _record_if_free()
            recorded_before = True
        return True  # a constant, for Dynamo

    @functools.wraps(function)
    @dynamo.never_compiled
    def one_step(*args: P.args, **kwargs: P.kwargs) -> R:
        is_tracing = dynamo.is_tracing()
        if is_tracing or not recorded_before:
            _tensorblame_begins()
        try:
            return function(*args, **kwargs)
        finally:
            if not is_tracing:
                core.mark_step()

    return one_step


def install_postmortem() -> None:
    """Record in silence, and print the report only if an out-of-memory error is not caught."""
    postmortem.install()
    if shell := running_shell():  # which never lets an error reach sys.excepthook
        shell.extension_manager.load_extension("tensorblame")


@isolated
def holders() -> Holders:
    """What holds tensor memory right now, largest first. No recording is needed."""
    if "torch" not in sys.modules:
        return Holders([], {})
    with importing_torch_api():
        from tensorblame.record.cuda.device_usage import cached_bytes
        from tensorblame.record.scan.heap import scan_once

    if not Recording.current:
        apply_origin_rules()
    return Holders(word_inventory(inventory(scan_once(), stand_in_device)), cached_bytes())
