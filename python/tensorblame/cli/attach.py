"""`tensorblame attach`: record a job that was started without tensorblame, for some seconds."""

import argparse
import os

from tensorblame.cli import output
from tensorblame.errors import say

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.live.attach.outcome import AttachReport
    from tensorblame.render.terminal import Row

SUMMARY = "report what holds a running job's memory and what grows, then leave it as it was"
EXAMPLES = """
  tensorblame attach 4242
  tensorblame attach --seconds 120 --html report.html 4242
  tensorblame attach -o attached.tbt --json - 4242"""

_LONGEST = 7 * 24 * 3600


def _pid(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a process id. `pgrep -af python` lists them"
        )
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) <= _LONGEST:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0, up to a week")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seconds",
        type=_seconds,
        metavar="N",
        help="how long to record (default: 10, and up to 60 if steps are slow)",
    )
    parser.add_argument("-o", dest="trace", metavar="TRACE", help="keep the trace in this file")
    output.add_file_options(parser)
    parser.add_argument("pid", type=_pid, metavar="PID", help="the job's process id")


def _held_now(report: "AttachReport") -> "list[Row]":
    from tensorblame.render.terminal import Row
    from tensorblame.render.text import render_holders

    if report.holders is None:
        return [Row("HELD NOW  ", "unknown, as the heap could not be scanned", "doubtful")]
    lines = render_holders(report.holders, {}).splitlines()
    return [Row("HELD NOW", "", "label"), *(Row("", line, is_code=True) for line in lines)]


def _attach(options: argparse.Namespace) -> int:
    from tensorblame.cli.progress import Progress
    from tensorblame.live.attach.outcome import recorded, report_on_attached
    from tensorblame.live.attach.target import Target
    from tensorblame.render.text import report_sections

    outputs = output.Outputs(options)
    outputs.check([options.trace] if options.trace else [], "trace")
    path = options.trace and os.path.abspath(options.trace)
    target, progress = Target(options.pid), Progress()
    with progress, recorded(target, options.seconds, path, progress.show) as trace:
        report = report_on_attached(target, trace, source=not options.no_source)
        outputs.write_report(report)  # the page's charts read the trace again
    if path:
        say(f"tensorblame: the trace is {trace.file}")
    *findings, overview = report_sections(report)
    outputs.print([*findings, _held_now(report), overview])
    return output.BAD_INPUT if outputs.has_failed or outputs.has_fault else 0


def execute(options: argparse.Namespace) -> int:
    from tensorblame.cli.signals import INTERRUPTED, exiting_on_signals

    output.check_trace_name(options.trace)
    try:
        with exiting_on_signals():
            return _attach(options)
    except KeyboardInterrupt:
        say("tensorblame: interrupted. The job goes on, and stops recording by itself.")
        return INTERRUPTED
