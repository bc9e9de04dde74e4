"""The recording of a process below another recording.

It takes no scan until it runs a model, its memory keeps growing, or memory runs out. Until then a
DataLoader's worker has no trace either, and so leaves only a line in its family's list.
"""

import os
from typing import TYPE_CHECKING

from tensorblame.extension import core
from tensorblame.formats.tbt.family import add_entry
from tensorblame.leaks.thresholds import FEWEST_STEPS
from tensorblame.model.diagnosis import Verdict
from tensorblame.model.family import Entry
from tensorblame.model.trace import StepKind
from tensorblame.record.family import Family
from tensorblame.record.recording import Recording
from tensorblame.record.scan.pause import Reason, progress
from tensorblame.record.scan.schedule import NEVER
from tensorblame.record.system.ranks import Place, find_place, may_become_worker, process_role
from tensorblame.units import MIB

if TYPE_CHECKING:
    from tensorblame.record.scan.vigil import Vigil

_WORKERS_CAP = 32 * MIB  # any other child may yet become a rank, or run a model


class ChildRecording(Recording):
    """Torch must have been imported. What it inherits by a fork counts as its parent's."""

    _adopts_earlier_tensors = False

    def __init__(self, family: Family) -> None:
        super().__init__(None, family.detail, users_path=family.users_path)
        self._kin: Family = family
        self._vigil: Vigil | None = None
        self._listed_as: Verdict | None = None
        self.file.is_quiet = True
        info = self._journal.info
        info.role, info.awaits_growth = "child" if info.rank is None else "rank", True

    def _find_place(self) -> Place:
        """Unless torchrun has set them, the variables may be those of the parent."""
        place = find_place()
        return place if place.is_final else Place()

    def _attached(self) -> None:
        from tensorblame.record.scan.vigil import Vigil
        from tensorblame.record.torch_api.loaders import before_workers_batch

        before_workers_batch(self.before_batch)
        if self._journal.info.rank is None:
            self._vigil = Vigil(self._journal)
        else:
            self._wake()
        self.await_use()

    def await_use(self) -> None:
        if not self.file.path:
            core.before_next_operation(lambda _: self.on_use())

    def on_use(self) -> None:
        """The trace is opened now, as a pool's workers are killed as a matter of course."""
        if self.is_running and not may_become_worker():
            self._journal.info.is_program = process_role(Place()) == "main"
            self._journal.guard("recording a child", self._has_trace)

    def before_batch(self) -> None:
        if not self.is_running:
            return
        if self._journal.info.role == "worker":
            core.mark_step()
        else:
            self._journal.guard("recording a worker", self._become_worker)

    def _become_worker(self) -> None:
        self._note_place(Place(is_final=True))
        self._journal.save()
        self._list()

    def _sleeps_through(self, reasons: Reason) -> bool:
        if not self._vigil:
            return False
        is_worker = self._journal.info.role == "worker"  # whose modules are transforms
        is_training = Reason.NEW_MODEL in reasons or progress().step_kind > StepKind.LOOP
        wakes = Reason.REFUSAL in reasons or (is_training and not is_worker)
        if wakes or (Reason.STEP in reasons and self._vigil.sees_growth()):
            return not self._wake()
        if Reason.STEP in reasons and self._listed_as != self._verdict():
            self._list()
        return True

    def _wake(self) -> bool:
        if not self._has_trace():
            core.watch(*NEVER)
            return False
        self._vigil, self._journal.info.awaits_growth = None, False
        self._journal.save()
        if self._attachment:
            self._attachment.resume_scans()
        return True

    def _cuda_started(self) -> None:
        self._has_trace()

    def _has_trace(self) -> bool:
        """Opens it if need be."""
        if not self.file.path and self._kin.is_open:
            self._journal.save()  # which may find its rank
            info, cap = self._journal.info, self._detail.cap
            cap = min(cap, _WORKERS_CAP) if info.role == "worker" else cap
            if not self.file.join(self._kin.own_trace(), cap):
                self._list(unrecorded=os.path.basename(self._journal.info.program))
        return bool(self.file.path)

    def _last_scan(self, error: BaseException | None) -> None:
        self._note_error(error)
        info = self._journal.info
        if info.role == "worker":
            core.mark_step()  # of its last batch
        if info.failure:
            self._wake()
        if not self._vigil:
            if self._attachment and (progress().ticks or info.failure):
                self._attachment.scan_now("exit", error)
            elif info.had_fault:
                self._list(unrecorded=os.path.basename(info.program))
        elif info.role == "worker":
            self._list()

    def _verdict(self) -> Verdict:
        return "healthy" if self._vigil and progress().steps >= FEWEST_STEPS else "unknown"

    def _list(self, unrecorded: str | None = None) -> None:
        info, self._listed_as = self._journal.info, self._verdict()
        entry = Entry(
            pid=os.getpid(),
            started=info.started or 0,
            parent=info.parent,
            role=info.role,
            verdict=self._listed_as if unrecorded is None else "unknown",
            peak_bytes=core.cpu_peak(),
            unrecorded=unrecorded,
        )
        if self._kin.is_open:
            add_entry(self._kin.folder, entry)
