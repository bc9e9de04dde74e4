"""The life of one recording. It imports torch only once the program has."""

import contextlib
import importlib
import os
import sys
import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from tensorblame.errors import say
from tensorblame.extension import core
from tensorblame.formats.tbt.family import own_traces
from tensorblame.formats.tbt.reader import read_own_recording
from tensorblame.model.sources import Sources
from tensorblame.model.trace import Ending, Trace
from tensorblame.record.cells import with_cells
from tensorblame.record.detail import Detail
from tensorblame.record.failure import ThreadErrorHook, out_of_memory_message
from tensorblame.record.family import Family
from tensorblame.record.journal import Journal
from tensorblame.record.origins import apply_origin_rules
from tensorblame.record.scan.pause import Reason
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

_MOST_FOLLOWED = 1024


class Recording:
    """It runs once, in the process that made it. Start it with session.start().

    Its report needs no trace file, so one that has no path, or no room there, writes none.
    """

    _adopts_earlier_tensors = True

    def __init__(
        self,
        path: str | None = None,
        detail: Detail | None = None,
        *,
        is_default_path: bool = False,
        program: str | None = None,
        users_path: str | None = None,
        family: Family | None = None,
    ) -> None:
        """A default path replaces no file. Code under `users_path` is never taken for a library.
        The processes that start while it runs join `family`."""
        self.family = self._kin = family  # the second has the traces of its workers
        self.is_running = False  # also once stopped, and in a forked child
        self._detail, self._users_path = detail or Detail(), users_path
        self._attachment: Attachment | None = None
        self._undo = contextlib.ExitStack()  # all of it runs, even if Ctrl-C cuts into one part
        self._stopping = threading.RLock()
        self._trace: Trace | None = None
        self._torch_watch: ImportWatch | None = None
        self._journal = Journal(program or (sys.argv[0] if sys.argv else ""), self._look_around)
        if family:
            self._journal.info.children = os.path.basename(family.folder)
            self._journal.info.earlier_children = (
                [*family.lookout.earlier] if family.lookout else []
            )
        place = self._find_place()
        self._note_place(place)
        self.file = TraceFile(path, place, is_default=is_default_path)

    @property
    def is_attached(self) -> bool:
        """Whether it has hooked PyTorch, which lasts for the process and its forks."""
        return self._attachment is not None

    def start(self) -> None:
        """No other recording may be running. If it raises, nothing is left behind."""
        try:
            self._start()
        except BaseException:
            with self._undo:
                raise

    def snapshot(self) -> Trace:
        """Scan the heap, and return the trace so far."""
        if self._attachment:
            self._attachment.scan_now("step")
        return with_cells(self._trace_so_far("running"))

    def stop(self, error: BaseException | None = None) -> Trace:
        """Return the trace of a run that `error` ended. Any thread may call it, and call again."""
        with self._stopping:
            if self.is_running:
                with self._undo:
                    self._undo.callback(self._note_ending, error)
                    self._journal.guard("ending the recording", lambda: self._last_scan(error))
            info = self._journal.info  # which is all that a forked child has
            trace = self._trace or Trace(info, "unknown", [], {}, [], [], {}, Sources({}), [])
        return with_cells(trace)

    def abandon(self) -> None:
        """Call it in a forked child, where the core has already let go of the parent's trace."""
        self.is_running = False
        self._stopping = threading.RLock()
        if self._torch_watch:
            self._torch_watch.cancel()

    def _start(self) -> None:
        info = self._journal.info
        had_torch = "torch" in sys.modules and self._adopts_earlier_tensors

        def set_origins() -> None:
            info.origins = apply_origin_rules(self._users_path)

        info.started = time.time()
        self._undo.callback(setattr, self, "is_running", False)
        self._undo.callback(lambda: core.stop(info.error is not None))
        has_origins = self._journal.guard("recording", set_origins)
        self.file.start_recording(self._detail.cap)
        self.is_running = True
        self._undo.callback(self._keep_trace)
        self._undo.callback(core.stop_cupti, False)
        self._undo.callback(self._journal.save)
        self._journal.save()
        if has_origins:
            self._undo.callback(ThreadErrorHook(self._on_thread_error).remove)
            self._torch_watch = ImportWatch("torch", lambda: self._attach(had_torch))
            self._undo.callback(self._torch_watch.cancel)

    def _trace_so_far(self, ended: Ending) -> Trace:
        return replace(read_own_recording(ended), file=self.file.absolute_path)

    def _keep_trace(self) -> None:
        self._trace = self._trace_so_far("error" if self._journal.info.error else "finished")

    def _find_place(self) -> Place:
        return find_place()

    def _look_around(self) -> None:
        self._look_for_rank()
        if self._kin:
            info = self._journal.info
            info.has_family = True
            pids = dict.fromkeys([*info.followed, *own_traces(self._kin.folder).values()])
            info.followed = [*pids][-_MOST_FOLLOWED:]

    def _note_place(self, place: Place) -> None:
        self._looks_for_rank = not place.is_final
        info = self._journal.info
        info.role = process_role(place)
        info.rank, info.world_size = place.rank, place.world_size
        info.job = "" if place.rank is None else job_id()

    def _look_for_rank(self) -> None:
        """Rename the trace once a process group gives a rank, as with mp.spawn or Lightning."""

        def look() -> None:
            if place := place_in_process_group():
                self._note_place(place)
                before = self.file.path
                self.file.rename_for(place)
                if self.file.path != before and not self.file.is_quiet:
                    say(f"tensorblame: rank {place.rank} records to {self.file.path}")
            else:
                self._looks_for_rank = True

        if self._looks_for_rank:
            self._looks_for_rank = False  # the guard saves again after a fault
            self._journal.guard("naming the trace for its rank", look)

    def _on_thread_error(self, error: BaseException | None) -> None:
        if self.is_running:
            self._journal.guard("noting an error", lambda: self._note_error(error))

    def _attach(self, has_earlier_tensors: bool) -> None:
        def attach() -> None:
            with importing_torch_api():
                from tensorblame.record.attachment import Attachment

            self._attachment = Attachment(
                self._journal,
                self._detail,
                has_earlier_tensors=has_earlier_tensors,
                sleeps_through=self._sleeps_through,
                on_cuda=self._cuda_started,
            )
            detach = self._attachment.detach
            self._undo.callback(self._journal.guard, "ending the recording", detach)
            self._attached()
            self._journal.save()

        self._journal.guard("recording", attach)
        # Reading the trace needs it, and by then there may be no memory left to load it.
        self._journal.guard("loading msgspec", lambda: importlib.import_module("msgspec"))

    def _attached(self) -> None:
        """These three are for a child's recording."""

    def _cuda_started(self) -> None:
        pass

    def _sleeps_through(self, reasons: Reason) -> bool:
        return False

    def _note_error(self, error: BaseException | None) -> None:
        """Keep the first uncaught error that says that memory ran out."""
        message = out_of_memory_message(error)
        if message and self._attachment and not self._journal.info.failure:
            self._attachment.note_failure(message)
            self._journal.save()

    def _last_scan(self, error: BaseException | None) -> None:
        self._note_error(error)
        if self._attachment:
            self._attachment.scan_now("exit", error)

    def _note_ending(self, error: BaseException | None) -> None:
        clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        self._journal.info.error = None if error is None or clean_exit else type(error).__name__
