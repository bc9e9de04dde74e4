"""Records the job from a thread inside it, and leaves."""

import sys
import time

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.leaks.thresholds import FEWEST_STEPS
from tensorblame.live.attach.bootstrap import DONE, FAILED, RECORDING, Visit
from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.record.scan.pause import progress
from tensorblame.record.torch_api.support import importing_torch_api
from tensorblame.redact.messages import describe_fault
from tensorblame.session.ownership import Owner, session

_DETAIL = Detail(kernels=False, is_silent=True)
_ENOUGH_STEPS = 2 * FEWEST_STEPS
_NAP, _SETTLING, _LONGEST_BACKWARD = 0.1, 0.5, 30  # seconds


class _LateRecording(Recording):
    def __init__(self, path: str) -> None:
        super().__init__(path, _DETAIL)
        self._journal.info.is_attached = True


def _hook_torch() -> None:
    with importing_torch_api():
        from tensorblame.record.torch_api.hooks import install_hooks

    if not install_hooks.cache_info().currsize:
        install_hooks()
        time.sleep(_SETTLING)  # a scan cannot see, and so not wait for, operations begun before


def _await_end_of_backward(visit: Visit) -> None:
    """The first and the last scan wait only briefly by themselves, and are then left out."""
    deadline = time.monotonic() + _LONGEST_BACKWARD
    while not core.call_paused(id) and visit.has_listener() and time.monotonic() < deadline:
        time.sleep(_NAP)


def _wait(visit: Visit, recording: Recording, seconds: float, longest: float) -> None:
    """A job that is at work, but has not made enough steps, gets the longer time."""
    first, is_at_work = progress(), False
    while recording.is_running and visit.is_wanted():
        now = progress()
        is_at_work |= now.steps > 0 or now.tensor_bytes != first.tensor_bytes
        limit = longest if is_at_work and now.steps < _ENOUGH_STEPS else seconds
        if not now.recording or now.time_ns - first.time_ns >= limit * 1e9:
            return
        time.sleep(_NAP)


def _record(visit: Visit, path: str, seconds: float, longest: float) -> str | None:
    if session.current:
        raise TensorblameError(
            "it is being recorded already, by its own use of tensorblame or by another attach"
        )
    _hook_torch()
    _await_end_of_backward(visit)
    if not visit.is_wanted():
        return None
    recording = session.start(Owner.ATTACH, _LateRecording(path))
    try:
        if not recording.file.path:
            raise TensorblameError(f"there is no room for the trace {path}")
        visit.answer(RECORDING, trace=recording.file.absolute_path)
        _wait(visit, recording, seconds, longest)
        if recording.is_running:
            _await_end_of_backward(visit)
            recording.stop(getattr(sys, "last_value", None) if visit.job_is_ending else None)
    finally:
        session.release(recording)
    return recording.file.absolute_path


def record(visit: Visit, path: str, seconds: float, longest: float) -> dict[str, object]:
    """Returns the last answer."""
    try:
        trace = _record(visit, path, seconds, longest)
    except TensorblameError as error:
        return {"stage": FAILED, "reason": str(error)}
    except Exception as fault:
        return {"stage": FAILED, "reason": f"recording failed: {describe_fault(fault)}"}
    return {"stage": DONE, "trace": trace, "job_has_ended": visit.job_is_ending}
