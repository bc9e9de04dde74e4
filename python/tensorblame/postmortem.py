"""A silent recording that speaks only when an out-of-memory error is not caught."""

import sys
from types import TracebackType

from tensorblame.conclude import finish
from tensorblame.errors import TensorblameError, say
from tensorblame.live.failure import ThreadErrorHook, out_of_memory_message
from tensorblame.live.recording import Recording

_CAP = 32 << 20  # only the report is wanted, so few events need be kept


class _Postmortem:
    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._previous_hook, sys.excepthook = sys.excepthook, self._on_program_error
        ThreadErrorHook(self._on_thread_error)

    def resume(self) -> None:
        """Any other recording gives the same post-mortem, so this one only fills the gaps."""
        if Recording.current:
            return
        try:
            self._recording = Recording(
                None, started_by="install_postmortem()", cap=_CAP, kernels=False, gives_way=True
            )
        except TensorblameError as error:
            say(f"tensorblame: {error}")

    def _report(self, error: BaseException | None) -> bool:
        recording = self._recording
        if not (recording and recording.is_running and out_of_memory_message(error)):
            return False
        finish(recording, error)
        return True

    def _on_program_error(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        self._report(error)
        self._previous_hook(kind, error, traceback)

    def _on_thread_error(self, error: BaseException | None) -> None:
        if self._report(error):
            self.resume()


_installed: list[_Postmortem] = []


def install() -> None:
    if not _installed:
        _installed.append(_Postmortem())
    resume()


def resume() -> None:
    for postmortem in _installed:
        postmortem.resume()
