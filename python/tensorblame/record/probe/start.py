"""The start of each Python process in a probe. It imports torch only once the script has."""

import os
import signal
import threading
import time

from tensorblame.record.probe.files import FileGuard
from tensorblame.record.probe.folder import VARIABLE, Folder
from tensorblame.record.torch_api.import_hook import ImportWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorblame.model.probe import Ending
    from tensorblame.record.probe.probe import Probe

_POLL_SECONDS = 0.1


class _Process:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._probe: Probe | None = None
        self._files = FileGuard(folder, lambda path: self._end("deleting", path))
        ImportWatch("torch", self._attach)
        self._start_watching()
        os.register_at_fork(after_in_child=self._start_watching)

    def _attach(self) -> None:
        from tensorblame.record.torch_api.support import importing_torch_api

        with importing_torch_api():
            from tensorblame.record.probe.probe import Probe

            self._probe = Probe(self._folder, self._files)

    def _end(self, ending: "Ending", path: str) -> None:
        """It never returns."""
        if self._probe:
            self._probe.stop(ending, path)
        from tensorblame.model.probe import ProcessRecord, Script

        self._folder.leave_record(ProcessRecord(0, 1, ending, 0, [], Script(), [], "", path))
        threading.Event().wait()

    def _start_watching(self) -> None:
        threading.Thread(target=self._watch, name="tensorblame probe", daemon=True).start()

    def _watch(self) -> None:
        while not self._folder.is_abandoned():
            if self._probe and self._folder.is_asked_to_stop():
                self._probe.conclude("stopped")
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)


def start() -> None:
    _Process(Folder(os.environ[VARIABLE]))
