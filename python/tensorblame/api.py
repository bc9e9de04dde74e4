"""What a program calls."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from tensorblame.analysis.holders.inventory import inventory
from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.model.scan import stand_in_device
from tensorblame.record.detail import Detail
from tensorblame.record.isolation import isolated
from tensorblame.record.origins import apply_origin_rules
from tensorblame.record.recording import Recording
from tensorblame.record.shell import running_shell
from tensorblame.record.torch_api import dynamo
from tensorblame.record.torch_api.support import importing_torch_api
from tensorblame.report import Holders, Report
from tensorblame.session.conclude import report_so_far, unknown_report
from tensorblame.session.ownership import Owner, session
from tensorblame.wording.holders import word_inventory

P = ParamSpec("P")
R = TypeVar("R")


class Run:
    """A recording of one `with` block. Make one with profile()."""

    def __init__(self, path: str | None, detail: Detail) -> None:
        self._path, self._detail = path, detail
        self._recording: Recording | None = None
        self._report: Report | None = None

    @isolated
    def __enter__(self) -> "Run":
        self._recording = session.start_with_children(Owner.PROFILE, self._path, self._detail)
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
            self._report = session.finish(self._recording, error)

    @dynamo.never_compiled
    def step(self) -> None:
        """Mark the end of a step."""
        if not dynamo.is_tracing() and self._recording and self._recording.is_running:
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
    detail = Detail.from_flags(full=full, kernels=kernels)
    return Run(None if path is None else os.fspath(path), detail)


@isolated
def _start_for_step() -> None:
    session.start_for_step()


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
    was_called = False

    @dynamo.called_while_tracing
    @dynamo.never_compiled
    def _tensorblame_begins() -> bool:
        nonlocal was_called
        if not was_called:
            _start_for_step()
            was_called = True
        return True  # a constant, for Dynamo

    @functools.wraps(function)
    @dynamo.never_compiled
    def one_step(*args: P.args, **kwargs: P.kwargs) -> R:
        is_tracing = dynamo.is_tracing()
        if is_tracing or not was_called:
            _tensorblame_begins()
        try:
            return function(*args, **kwargs)
        finally:
            if not is_tracing:
                core.mark_step()

    return one_step


def install_postmortem() -> None:
    """Record in silence, and print the report only if an out-of-memory error is not caught."""
    session.install_postmortem()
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

    if not session.current:
        apply_origin_rules()
    return Holders(word_inventory(inventory(scan_once(), stand_in_device)), cached_bytes())
