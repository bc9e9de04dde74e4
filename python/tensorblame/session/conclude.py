"""Makes and prints reports inside the user's program. A fault costs a warning, and never raises."""

import contextlib
import os
import shlex
import sys

from tensorblame.errors import printable, say, write_to_stderr
from tensorblame.job.folding import Folding
from tensorblame.job.summaries import leave_summary
from tensorblame.model.limits import Limit
from tensorblame.model.trace import Trace
from tensorblame.record.failure import out_of_memory_message
from tensorblame.record.recording import Recording
from tensorblame.redact.messages import describe_fault
from tensorblame.render.phrases import is_one_rank
from tensorblame.render.terminal import for_stream
from tensorblame.render.text import render_rank_line, report_sections
from tensorblame.report import Report, report_on, without_source
from tensorblame.wording.limits import word_limit


def _annotate(error: BaseException | None, report: Report) -> None:
    if error and report.oom:
        with contextlib.suppress(AttributeError, TypeError):  # notes came with Python 3.11
            note = f"tensorblame: {report.oom.cause}: {report.oom.summary}. See its report."
            error.add_note(printable(note))  # type: ignore[attr-defined, unused-ignore]


def _report_on(recording: Recording, trace: Trace) -> Report:
    family, file = recording.family, recording.file
    if family and family.opener == os.getpid():
        family.note_strangers()
        Folding(family.folder).fold()
    return report_on(trace, None if file.is_quiet else file.path, family.folder if family else None)


def stop_and_diagnose(
    recording: Recording, error: BaseException | None, *, source: bool = True
) -> Report | None:
    """Return None if the report cannot be made."""
    try:
        trace = recording.stop(error)
        if trace.file and recording.file.is_whole():
            leave_summary(trace.file, trace)
        return _report_on(recording, trace if source else without_source(trace))
    except Exception as fault:
        say(f"tensorblame: could not make the report: {describe_fault(fault)}")
        return None


def unknown_report() -> Report:
    """For a program that asks for a report which could not be made, and must go on."""
    limits = (word_limit(Limit("no-report")),)
    return Report(
        verdict="unknown",
        steps=0,
        step_source=None,
        ended="unknown",
        devices=(),
        findings=(),
        oom=None,
        limits=limits,
    )


def report_so_far(recording: Recording) -> Report:
    try:
        return _report_on(recording, recording.snapshot())
    except Exception as fault:
        say(f"tensorblame: could not make the report: {describe_fault(fault)}")
        return unknown_report()


def _how_to_merge(report: Report) -> str:
    file = next((rank.file for rank in report.ranks if rank.rank == 0), None)
    if file is None or not is_one_rank(report):
        return ""
    folder = printable(shlex.quote(os.path.dirname(file) or "."))
    return f"\nFor all ranks in one report: tensorblame report {folder}\n"


def print_report(report: Report, *, lead: str = "") -> None:
    """Print the report to stderr, after `lead`. A later rank with no problem gets one line."""
    try:
        if is_one_rank(report) and report.ranks[0].rank > 0 and report.verdict != "problem":
            say(render_rank_line(report))
        else:
            margin = "\n" if report.ranks else ""  # other ranks print there too
            text = for_stream(report_sections(report), sys.stderr) + _how_to_merge(report)
            write_to_stderr((lead or margin) + text + margin)
    except Exception as fault:
        say(f"tensorblame: could not print the report: {describe_fault(fault)}")


def stop_and_print(recording: Recording, error: BaseException | None) -> Report | None:
    """Return the report too, or None if there is none or the recording had already stopped."""
    report = stop_and_diagnose(recording, error) if recording.is_running else None
    if report:
        if report.oom and out_of_memory_message(error):
            _annotate(error, report)
        print_report(report)
    return report
