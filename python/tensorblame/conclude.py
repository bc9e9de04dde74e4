"""Ends a recording inside the user's program."""

import contextlib

from tensorblame.errors import say
from tensorblame.live.failure import out_of_memory_message
from tensorblame.live.recording import Recording
from tensorblame.report import Report, report_on


def _annotate(error: BaseException | None, report: Report) -> None:
    if error and report.oom:
        with contextlib.suppress(AttributeError, TypeError):  # notes came with Python 3.11
            note = f"tensorblame: {report.oom.cause}: {report.oom.summary}. See its report."
            error.add_note(note)  # type: ignore[attr-defined, unused-ignore]


def finish(recording: Recording, error: BaseException | None) -> Report | None:
    """Stops, prints the report, and never raises into the program."""
    if not recording.is_running:
        return None
    try:
        report = report_on(recording.stop(error))
        if out_of_memory_message(error):
            _annotate(error, report)
        say(str(report))
    except Exception as fault:
        say(f"tensorblame: could not make the report: {fault!r}")
        return None
    return report
