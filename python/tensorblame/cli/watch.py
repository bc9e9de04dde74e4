"""`tensorblame watch`: a live view of a job that is recording."""

import argparse
import os
import sys

from tensorblame.cli import output
from tensorblame.errors import TensorblameError

SUMMARY = "show a recording job's memory by step, its holders and the forecast, as it runs"
EXAMPLES = """
  tensorblame watch train-4242.tbt                # s scans now, q quits
  tensorblame watch train-4242.tbt > memory.log   # a line every ten seconds"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="the trace that the job is writing")


def _check(path: str) -> None:
    import glob

    from tensorblame.formats.tbt.naming import tagged

    if os.path.isdir(path):
        raise TensorblameError(f"{path} is a folder. Name one trace in it.")
    if not os.path.exists(path) and (
        ranks := sorted(glob.glob(tagged(glob.escape(path), "rank*")))
    ):
        raise TensorblameError(f"there is no {path}, as each rank has a trace: watch {ranks[0]}")


def execute(options: argparse.Namespace) -> int:
    from tensorblame.cli.inputs import Inputs
    from tensorblame.cli.signals import INTERRUPTED, exiting_on_signals
    from tensorblame.live.watch.job import WatchedJob
    from tensorblame.live.watch.screen import show
    from tensorblame.render.text import report_sections

    _check(options.trace)
    try:
        with exiting_on_signals(), WatchedJob(options.trace) as job:
            show(job)
            # The last view is gone with the screen, so the report stays in its place.
            if job.root.file.is_at_path:
                report = Inputs([job.root.file.path]).report(with_charts=False)
                output.print_report(report_sections(report))
            else:  # removed, or replaced by a later run's
                output.print_report(report_sections(job.shown.look.diagnosis))
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes again
        if not isinstance(error, BrokenPipeError):
            raise TensorblameError(f"cannot show the job: {error.strerror}") from None
    return 0
