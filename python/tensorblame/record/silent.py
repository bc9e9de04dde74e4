"""The recording behind the post-mortem, which says nothing while all goes well."""

import contextlib
import os
import sys

from tensorblame.formats.tbt.naming import TRACE_SUFFIX, program_name
from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.record.scan.pause import Reason
from tensorblame.record.system.ranks import is_being_spawned
from tensorblame.units import MIB

_DETAIL = Detail(64 * MIB, kernels=False, is_silent=True)


class SilentRecording(Recording):
    def __init__(self, *, leaves_evidence: bool) -> None:
        """The evidence is a trace, which stays if the process is killed before remove_trace()."""
        super().__init__(None, _DETAIL)
        self._wants_trace = leaves_evidence

    def remove_trace(self) -> None:
        if path := self.file.absolute_path:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _attached(self) -> None:
        self._open_trace()

    def _sleeps_through(self, reasons: Reason) -> bool:
        self._open_trace()
        return False

    def _open_trace(self) -> None:
        """A daemon, such as a DataLoader's worker, is killed as a matter of course. Whether a
        spawned process is one is not known while it imports the script."""
        if self._wants_trace and not is_being_spawned():
            self._wants_trace, multiprocessing = False, sys.modules.get("multiprocessing")
            if not (multiprocessing and multiprocessing.current_process().daemon):
                name = f"{program_name(self._journal.info.program)}-{os.getpid()}"
                self.file.join(f"{name}.postmortem{TRACE_SUFFIX}", _DETAIL.cap)
