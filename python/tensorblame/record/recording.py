"""The life of a recording. It imports torch only once the program has."""

import atexit
import contextlib
import os
import sys
import threading
from typing import TYPE_CHECKING, ClassVar

from tensorblame.errors import NestingError, say
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_own_recording
from tensorblame.model.sources import Sources
from tensorblame.model.trace import Trace
from tensorblame.record.cuda.driver_detail import DriverDetail
from tensorblame.record.failure import ThreadErrorHook, out_of_memory_message
from tensorblame.record.journal import Journal
from tensorblame.record.origins import apply_origin_rules
from tensorblame.record.system.ranks import (
    Place,
    find_place,
    job_id,
    place_in_process_group,
    process_role,
)
from tensorblame.record.torch_api.import_hook import ImportWatch
from tensorblame.record.torch_api.support import importing_torch_api
from tensorblame.record.trace_file import TraceFile

if TYPE_CHECKING:
    from tensorblame.record.attachment import Attachment

DEFAULT_CAP = 256 << 20


class Recording:
    """Making one starts it. A process has at most one at a time.

    Its report needs no trace file. So one that has no path, or no room there, writes none.
    """

    current: ClassVar["Recording | None"] = None
    _starting: ClassVar[threading.Lock] = threading.Lock()

    def __init__(
        self,
        path: str | None,
        *,
        started_by: str,
        cap: int = DEFAULT_CAP,
        kernels: bool = True,
        is_thorough: bool = False,
        gives_way: bool = False,
        program: str | None = None,
        users_path: str | None = None,
        is_default_path: bool = False,
    ) -> None:
        self._started_by = started_by
        self._detail = DriverDetail(kernels, full=cap == 0, silent=gives_way)
        self._is_thorough = is_thorough or cap == 0  # its scans take as long as they need
        self._gives_way = gives_way  # to a recording that the program asks for by name
        self._attachment: Attachment | None = None
        self._had_torch = "torch" in sys.modules
        self._undo = contextlib.ExitStack()  # all of it runs, even if Ctrl-C cuts into one part
        self._stopping = threading.RLock()
        self._trace: Trace | None = None
        self._torch_watch: ImportWatch | None = None
        with Recording._starting:
            if Recording.current and Recording.current._gives_way:
                Recording.current.stop()
            if Recording.current:
                raise NestingError(
                    f"{started_by} cannot start while {Recording.current._started_by} is "
                    "recording. Recordings do not nest: keep only one of the two."
                )
            program = program or (sys.argv[0] if sys.argv else "")
            self._journal = Journal(program, self._look_for_rank)
            place = find_place()
            self._take(place)
            self.file = TraceFile(path, place, is_default=is_default_path)
            try:
                self._start(cap, users_path)
            except BaseException:
                with self._undo:
                    raise

    @property
    def is_running(self) -> bool:
        """False once stopped, and in a forked child."""
        return Recording.current is self

    @staticmethod
    def is_free() -> bool:
        return Recording.current is None or Recording.current._gives_way

    def snapshot(self) -> Trace:
        if self._attachment:
            self._attachment.scan_now("step")
        return read_own_recording("running")

    def note_error(self, error: BaseException | None) -> bool:
        """Takes an error that nothing caught. True if it says that memory ran out."""
        message = out_of_memory_message(error)
        if message and self._attachment and not self._journal.info.failure:
            self._attachment.note_failure(message)
            self._journal.save()
        return message is not None

    def stop(self, error: BaseException | None = None) -> Trace:
        """Threads that fail together may each call it."""
        with self._stopping:
            if self.is_running:
                with self._undo:
                    self._undo.callback(self._note_ending, error)
                    self._journal.guard("ending the recording", lambda: self._last_look(error))
            info = self._journal.info  # which is all that a forked child has
            return self._trace or Trace(info, "unknown", [], {}, [], [], {}, Sources({}), [])

    def _start(self, cap: int, users_path: str | None) -> None:
        def set_origins() -> None:
            self._journal.info.origins = apply_origin_rules(users_path)

        self._undo.callback(setattr, Recording, "current", None)
        self._undo.callback(lambda: core.stop(self._journal.info.error is not None))
        records = self._journal.guard("recording", set_origins)
        self.file.start_recording(cap)
        Recording.current = self
        self._undo.callback(self._keep_trace)
        self._undo.callback(core.stop_cupti, False)
        self._undo.callback(self._journal.save)
        self._journal.save()
        if records:
            self._undo.callback(ThreadErrorHook(self._on_thread_error).remove)
            self._torch_watch = ImportWatch("torch", self._attach)
            self._undo.callback(self._torch_watch.cancel)

    def _keep_trace(self) -> None:
        self._trace = read_own_recording("error" if self._journal.info.error else "finished")

    def _take(self, place: Place) -> None:
        self._looks_for_rank = not place.is_final
        info = self._journal.info
        info.role = process_role(place)
        info.rank, info.world_size = place.rank, place.world_size
        info.job = "" if place.rank is None else job_id()

    def _look_for_rank(self) -> None:
        """With mp.spawn or Lightning, the process group may be younger than the recording."""

        def look() -> None:
            if place := place_in_process_group():
                self._take(place)
                before = self.file.path
                self.file.rename_for(place)
                if self.file.path != before:
                    say(f"tensorblame: rank {place.rank} records to {self.file.path}")
            else:
                self._looks_for_rank = True

        if self._looks_for_rank:
            self._looks_for_rank = False  # the guard saves again after a fault
            self._journal.guard("naming the trace for its rank", look)

    def _on_thread_error(self, error: BaseException | None) -> None:
        if self.is_running:
            self._journal.guard("noting an error", lambda: self.note_error(error))

    def _attach(self) -> None:
        def attach() -> None:
            with importing_torch_api():
                from tensorblame.record.attachment import Attachment

            self._attachment = Attachment(
                self._journal,
                has_earlier_tensors=self._had_torch,
                is_thorough=self._is_thorough,
                detail=self._detail,
            )
            detach = self._attachment.detach
            self._undo.callback(self._journal.guard, "ending the recording", detach)
            self._journal.save()

        self._journal.guard("recording", attach)

    def _last_look(self, error: BaseException | None) -> None:
        self.note_error(error)
        if self._attachment:
            self._attachment.scan_now("exit", error)

    def _note_ending(self, error: BaseException | None) -> None:
        clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        self._journal.info.error = None if error is None or clean_exit else type(error).__name__


def _abandon_in_child() -> None:
    Recording._starting = threading.Lock()
    if Recording.current:
        if Recording.current._torch_watch:
            Recording.current._torch_watch.cancel()
        Recording.current = None


def _stop_at_exit() -> None:
    """No hook may read Python's frames once the interpreter is being torn down."""
    if Recording.current:
        Recording.current.stop()


os.register_at_fork(after_in_child=_abandon_in_child)
atexit.register(_stop_at_exit)
