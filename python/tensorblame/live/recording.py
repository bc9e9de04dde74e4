"""The life of a recording. It imports torch only once the program has."""

import atexit
import os
import sys
import threading
from typing import TYPE_CHECKING, ClassVar

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.live.import_hook import ImportWatch
from tensorblame.live.journal import Journal
from tensorblame.live.origins import apply_origin_rules
from tensorblame.live.trace_file import create_trace_file
from tensorblame.trace.model import Trace
from tensorblame.trace.reader import read_open_trace

if TYPE_CHECKING:
    from tensorblame.live.attachment import Attachment

DEFAULT_CAP = 256 << 20


class Recording:
    """Making one starts it. A process has at most one at a time."""

    current: ClassVar["Recording | None"] = None
    _starting: ClassVar[threading.Lock] = threading.Lock()

    def __init__(
        self,
        path: str | None,
        *,
        started_by: str,
        cap: int = DEFAULT_CAP,
        program: str | None = None,
        users_path: str | None = None,
    ) -> None:
        self._started_by = started_by
        self._attachment: Attachment | None = None
        with Recording._starting:
            if Recording.current:
                raise TensorblameError(
                    f"{started_by} cannot start while {Recording.current._started_by} is "
                    "recording. Recordings do not nest: keep only one of the two."
                )
            program = program or (sys.argv[0] if sys.argv else "")
            self._journal = Journal(program, apply_origin_rules(users_path))
            self._fd = _start_core(path, cap)
            Recording.current = self
        self._had_torch = "torch" in sys.modules
        self._journal.save()
        self._torch_watch = ImportWatch("torch", self._attach)

    @property
    def is_running(self) -> bool:
        """False once stopped, and in a forked child."""
        return Recording.current is self

    def snapshot(self) -> Trace:
        if self._attachment:
            self._attachment.scan_now(at_exit=False)
        return read_open_trace(self._fd, "the recording", running=True)

    def stop(self, error: BaseException | None = None) -> Trace:
        try:
            self._journal.guard("ending the recording", lambda: self._finish(error))
        finally:
            self._torch_watch.cancel()
            core.stop()
            Recording.current = None
        try:
            return read_open_trace(self._fd, "the recording", running=False)
        finally:
            os.close(self._fd)

    def _attach(self) -> None:
        def attach() -> None:
            from tensorblame.live.attachment import Attachment

            self._attachment = Attachment(self._journal, has_earlier_tensors=self._had_torch)
            self._journal.save()

        self._journal.guard("recording", attach)

    def _finish(self, error: BaseException | None) -> None:
        if self._attachment:
            self._attachment.detach(error)
            self._attachment.scan_now(at_exit=True)
        clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        self._journal.info.finished = True
        self._journal.info.error = None if error is None or clean_exit else type(error).__name__
        self._journal.save()


def _start_core(path: str | None, cap: int) -> int:
    fd = create_trace_file(path)
    try:
        core.start(fd, cap)
    except OSError as error:
        os.close(fd)
        where = path or "in the temporary folder"
        raise TensorblameError(f"cannot write the trace {where}: {error.strerror}") from None
    return fd


def _abandon_in_child() -> None:
    Recording._starting = threading.Lock()
    if Recording.current:
        os.close(Recording.current._fd)
        Recording.current._torch_watch.cancel()
        Recording.current = None


def _stop_at_exit() -> None:
    """No hook may read Python's frames once the interpreter is being torn down."""
    if Recording.current:
        Recording.current.stop()


os.register_at_fork(after_in_child=_abandon_in_child)
atexit.register(_stop_at_exit)
