"""`tensorblame run`: record a script or module and report on it."""

import argparse
import functools
import os
import sys

from tensorblame.cli import gate, output
from tensorblame.errors import NestingError, TensorblameError, say

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.record.recording import Recording

SUMMARY = "run a script or module as python would, record it and print the report"
EXAMPLES = """
  tensorblame run train.py --epochs 3
  tensorblame run --html report.html train.py
  tensorblame run --fail-on-leak --json report.json -m project.train
  torchrun --nproc-per-node 2 -m tensorblame run -o run.tbt train.py"""

_OWN_OPTIONS = ("--json", "--html", "--no-source", "--fail-on-leak", "--no-kernels")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGS...]"
    parser.add_argument(
        "-o", dest="trace", metavar="TRACE", help="where to write the trace (default: NAME-PID.tbt)"
    )
    output.add_options(parser)
    parser.add_argument(
        "--full",
        action="store_true",
        help="keep every event with no size cap, time every kernel and scan the whole heap",
    )
    parser.add_argument("--no-kernels", action="store_true", help="do not record kernel launches")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _default_trace(target: str) -> str:
    name = os.path.basename(target.rstrip("/")).removesuffix(".py")
    return f"{name}-{os.getpid()}.tbt"


def _report(
    recording: "Recording",
    outputs: output.Outputs,
    options: argparse.Namespace,
    ending: BaseException | None,
    is_whole_job: bool = True,
) -> int:
    """Print and write the report. Return the exit status to use if the job's own is 0."""
    from tensorblame.session.conclude import print_report, stop_and_diagnose

    report = stop_and_diagnose(recording, ending, source=not options.no_source)
    if report:
        print_report(report, lead="\n")
        outputs.write_report(report, recording.file.output_tag)
    if outputs.has_failed:
        return output.BAD_INPUT
    return gate.judge(report, is_whole_job=is_whole_job) if options.fail_on_leak else 0


def execute(options: argparse.Namespace) -> int:
    # All imported now, before the script's folder can shadow a module that they need.
    from tensorblame.cli.exits import Exits
    from tensorblame.cli.program import Program
    from tensorblame.formats.tbt.naming import tagged
    from tensorblame.record.detail import Detail
    from tensorblame.record.isolation import isolated
    from tensorblame.record.recording import Recording
    from tensorblame.record.system.ranks import find_place
    from tensorblame.session.ownership import Owner, session

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise TensorblameError("name the script to run, as in: tensorblame run train.py")
    target, *arguments = command
    if options.trace in ("", "-"):
        raise TensorblameError(f"-o needs the name of a file for the trace, not {options.trace!r}")
    trace = options.trace or _default_trace(target)
    outputs, label = output.Outputs(options), find_place().label
    outputs.check([tagged(trace, label)], "trace", tag=label)
    program = Program(target, arguments, is_module=options.is_module)
    recording = Recording(
        trace,
        Detail.from_flags(full=options.full, kernels=not options.no_kernels),
        is_default_path=not options.trace,
        program=target,
        users_path=program.users_path,
    )
    session.start(Owner.RUN, recording)
    if recording.file.path:
        say(f"tensorblame: recording to {recording.file.path}")
    if misplaced := [word for word in arguments if word.partition("=")[0] in _OWN_OPTIONS]:
        say(f"tensorblame: {misplaced[0]} goes to the program. Ours come before its name.")

    report = isolated(functools.partial(_report, recording, outputs, options))
    conclude = Exits(report).conclude if options.fail_on_leak else report
    pid, status = os.getpid(), 0
    ending = program.run()
    if os.getpid() == pid and not isinstance(ending, NestingError):
        try:
            status = conclude(ending)
        except KeyboardInterrupt as interrupt:
            if recording.file.path:
                command = f"tensorblame report {recording.file.path}"
                say(f"tensorblame: interrupted. For the report: {command}")
            ending = interrupt
    if ending is None or (isinstance(ending, SystemExit) and ending.code in (None, 0)):
        return status
    if isinstance(ending, KeyboardInterrupt):
        sys.excepthook = lambda *_: None  # already printed; Python then dies of SIGINT
    if isinstance(ending, SystemExit | KeyboardInterrupt | NestingError):
        raise ending
    return 1
