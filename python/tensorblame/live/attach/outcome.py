"""Runs one attach from the command's side, and makes its report."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from tensorblame.formats.tbt.reader import read_trace
from tensorblame.live.attach.bootstrap import DONE, FAILED, RECORDING
from tensorblame.live.attach.request import Request
from tensorblame.live.attach.target import Target
from tensorblame.live.holders import held_at
from tensorblame.model.diagnosis import Holder
from tensorblame.model.trace import Trace
from tensorblame.report import Report, report_on, without_source
from tensorblame.wording.holders import word_inventory

USUAL_SECONDS, LONGEST_SECONDS = 10, 60  # the second is for a job whose steps are slow
_LONGEST_SILENCE = 120  # seconds, beyond those of the recording
_NAP = 0.05


@dataclass(frozen=True, kw_only=True)
class AttachReport(Report):
    holders: tuple[Holder, ...] | None  # at the last scan, largest first; None if there was none


def _await_recording(
    request: Request, target: Target, longest: float, show: Callable[[str], None]
) -> dict[str, Any]:
    """Returns the job's last answer. Ctrl-C ends a recording early."""
    deadline, began, was_interrupted = time.monotonic() + _LONGEST_SILENCE + longest, None, False
    answer = request.answer()
    while answer.get("stage") not in (DONE, FAILED):
        try:
            if not target.is_alive or time.monotonic() > deadline:
                return request.answer()
            if answer.get("stage") == RECORDING and not was_interrupted:
                began = began or time.monotonic()
                show(f"recording for {time.monotonic() - began:.0f} s; Ctrl-C ends it early")
            else:
                show("ending the recording" if began else "loading tensorblame into the job")
            time.sleep(_NAP)
            answer = request.answer()
        except KeyboardInterrupt:
            if was_interrupted or request.answer().get("stage") not in (RECORDING, DONE):
                raise
            was_interrupted = True
            request.ask_to_stop()
    return answer


@contextlib.contextmanager
def recorded(
    target: Target, seconds: float | None, path: str | None, show: Callable[[str], None]
) -> Iterator[Trace]:
    """With no `path`, the trace's file is gone after the block."""
    longest = seconds or LONGEST_SECONDS
    with Request(target) as request:
        path = path or str(request.folder / "attached.tbt")
        options = {"path": path, "seconds": seconds or USUAL_SECONDS, "longest": longest}
        request.deliver(
            options, lambda waited: show(f"waiting for the job to run Python code: {waited:.0f} s")
        )
        answer = _await_recording(request, target, longest, show)
        if not answer.get("trace"):
            has_ended = answer.get("job_has_ended") or not target.is_alive
            silence = "it has ended" if has_ended else "it has stopped answering"
            raise target.refusal(str(answer.get("reason", silence)))
        trace = read_trace(answer["trace"])
        if answer["stage"] == DONE and not answer["job_has_ended"]:
            trace = replace(trace, ended="running")
        yield trace


def report_on_attached(target: Target, trace: Trace, *, source: bool) -> AttachReport:
    trace = trace if source else without_source(trace)
    holders = tuple(word_inventory(held_at(trace, trace.scans[-1]))) if trace.scans else None
    plain = report_on(trace)
    report = AttachReport(
        **{field.name: getattr(plain, field.name) for field in fields(plain)}, holders=holders
    )
    if not (trace.peak_space or report.findings) and (hint := target.children_hint()):
        raise target.refusal(f"it has no tensors, so it only launches the job.{hint}")
    object.__setattr__(report, "_traces", [trace])
    return report
