"""Records a process for the family that it has joined, whenever nothing else records."""

import contextlib
import os
from collections.abc import Callable

from tensorblame.errors import say
from tensorblame.extension import core
from tensorblame.formats.tbt.family import add_entry
from tensorblame.model.family import Entry
from tensorblame.record.child import ChildRecording
from tensorblame.record.family import Family
from tensorblame.record.recording import Recording
from tensorblame.record.trace_file import TraceFile
from tensorblame.redact.messages import describe_fault
from tensorblame.session import children


def joined_family() -> Family | None:
    ticket = children.joined()
    return Family.of_ticket(ticket) if ticket else None


def tell_parent(file: TraceFile) -> None:
    """The recording that this process is below, if any, learns where its trace is."""
    if (outer := joined_family()) and file.absolute_path:
        place = os.path.relpath(os.path.realpath(file.absolute_path), outer.folder)
        add_entry(outer.folder, Entry(pid=os.getpid(), started=file.created, file=place))


class Follower:
    """None of its methods raises."""

    def __init__(
        self, current: Callable[[], Recording | None], start: Callable[[Recording], object]
    ) -> None:
        self._current, self._start = current, start
        self._waits = False  # in a fork that has not used torch yet

    @property
    def _own(self) -> ChildRecording | None:
        recording = self._current()
        return recording if isinstance(recording, ChildRecording) else None

    def follow(self) -> None:
        """Torch must have been imported."""
        self.end(None)
        if self._current() or not (family := joined_family()):
            return
        try:
            self._start(ChildRecording(family))
        except Exception as fault:
            say(f"tensorblame: gave up recording a child: {describe_fault(fault)}")
            add_entry(family.folder, Entry(pid=os.getpid(), unrecorded="a child"))

    def before_target(self) -> None:
        """A process of multiprocessing's is about to do its work."""
        if recording := self._own:
            recording.await_use()

    def end(self, error: BaseException | None) -> None:
        self.stop_waiting()
        if recording := self._own:
            with contextlib.suppress(Exception):  # in reading the trace, which nobody needs
                recording.stop(error)

    def after_fork(self, *, has_hooks: bool) -> None:
        """With PyTorch hooked already, it waits for the first use. Each object that a fork touches
        costs it a page, and it may never use torch."""
        if not (has_hooks or self._waits):
            children.join()
        elif children.take_ticket():
            from tensorblame.record.torch_api.loaders import before_workers_batch

            self._waits = True
            core.before_next_operation(lambda _: self.on_use())
            before_workers_batch(self._on_first_batch)

    def on_use(self) -> None:
        if self._waits:
            self.follow()
            if recording := self._own:
                recording.on_use()

    def stop_waiting(self) -> None:
        self._waits = False
        core.before_next_operation(None)

    def _on_first_batch(self) -> None:
        self.on_use()
        if recording := self._own:
            recording.before_batch()
