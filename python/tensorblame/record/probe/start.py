"""The start of each Python process in a probe. It imports torch only once the script has."""

import os
import signal
import threading
import time

from tensorblame.record.probe.folder import VARIABLE, Folder
from tensorblame.record.probe.guard import LIBRARY, Guard
from tensorblame.record.torch_api.import_hook import ImportWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorblame.record.probe.probe import Probe

_POLL_SECONDS = 0.1


class _Process:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._probe: Probe | None = None
        self._guard = Guard(self._before_loss)
        ImportWatch("torch", self._attach)
        self._start_watching()
        os.register_at_fork(after_in_child=self._start_watching)

    def _attach(self) -> None:
        from tensorblame.record.torch_api.support import importing_torch_api

        with importing_torch_api():
            from tensorblame.record.probe.probe import Probe

            self._probe = Probe(self._folder)

    def _before_loss(self) -> None:
        """This thread may hold the GIL for good, so no other could leave the record."""
        if self._probe:
            self._probe.stop("deleting")

    def _start_watching(self) -> None:
        threading.Thread(target=self._watch, name="tensorblame probe", daemon=True).start()
        if not self._guard.join():
            self._folder.leave_fault(f"your files would be unguarded, as {LIBRARY} did not start")
            threading.Event().wait()

    def _watch(self) -> None:
        while not self._folder.is_abandoned():
            if self._probe and self._folder.is_asked_to_stop():
                self._probe.conclude("deleting" if self._folder.file_at_stake() else "stopped")
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)


def start() -> None:
    _Process(Folder(os.environ[VARIABLE]))
