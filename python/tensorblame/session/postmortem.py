"""A silent recording that speaks only when an out-of-memory error is not caught."""

import sys
from types import TracebackType

from tensorblame.errors import TensorblameError, say
from tensorblame.record.cells import CellAwareRecording
from tensorblame.record.failure import ThreadErrorHook, out_of_memory_message
from tensorblame.record.recording import Recording
from tensorblame.session.conclude import finish

_INSTALLER = "install_postmortem()"
_REPORTED = "_tensorblame_reported"

_watchers: list[str] = []  # who wants the recording, by the names that the user knows
_recording: Recording | None = None


def watch(watcher: str) -> None:
    if watcher not in _watchers:
        _watchers.append(watcher)
    resume()


def unwatch(watcher: str) -> None:
    _watchers.remove(watcher)
    if not _watchers and _recording and _recording.is_running:
        _recording.stop()


def resume() -> None:
    """Any other recording gives the same post-mortem, so this one only fills the gaps."""
    global _recording
    if Recording.current or not _watchers:
        return
    try:
        _recording = CellAwareRecording(
            None, started_by=_watchers[0], kernels=False, gives_way=True
        )
    except TensorblameError as error:
        say(f"tensorblame: {error}")


def mark_reported(error: BaseException | None) -> None:
    """The silent recording did not see this error happen, and would misjudge it."""
    if _watchers and out_of_memory_message(error):
        vars(error)[_REPORTED] = True


def recording_for(error: BaseException | None) -> Recording | None:
    """The silent recording, if this error calls for its report."""
    if not (error and _recording and _recording.is_running and out_of_memory_message(error)):
        return None
    is_reported = any(_REPORTED in vars(part) for part in (error, error.__cause__) if part)
    return None if is_reported else _recording


def _on_thread_error(error: BaseException | None) -> None:
    if recording := recording_for(error):
        finish(recording, error)
        resume()


def install() -> None:
    if _INSTALLER not in _watchers:
        previous_hook = sys.excepthook

        def on_program_error(
            kind: type[BaseException], error: BaseException, traceback: TracebackType | None
        ) -> None:
            if recording := recording_for(error):
                finish(recording, error)
            previous_hook(kind, error, traceback)

        sys.excepthook = on_program_error
        ThreadErrorHook(_on_thread_error)
    watch(_INSTALLER)
