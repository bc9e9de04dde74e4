"""`tensorblame run`: record a script or module and report on it."""

import argparse
import os

from tensorblame.cli import output
from tensorblame.errors import TensorblameError, say

SUMMARY = "run a script, module or launcher, record all its processes and print the report"
EXAMPLES = """
  tensorblame run train.py --epochs 3
  tensorblame run --html report.html train.py
  tensorblame run --fail-on-leak --json report.json -m project.train
  tensorblame run --max-peak 20GiB torchrun --nproc-per-node 2 train.py"""

_OWN_OPTIONS = ("--json", "--html", "--no-source", "--fail-on-leak", "--max-peak", "--no-kernels")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | COMMAND) [ARGS...]"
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
    from tensorblame.formats.tbt.naming import TRACE_SUFFIX, program_name

    return f"{program_name(target)}-{os.getpid()}{TRACE_SUFFIX}"


def execute(options: argparse.Namespace) -> int:
    from tensorblame.cli.job import Job
    from tensorblame.cli.overseer import Overseer
    from tensorblame.cli.supervisor import supervise
    from tensorblame.formats.tbt.naming import tagged
    from tensorblame.record.detail import Detail
    from tensorblame.record.family import Family
    from tensorblame.record.system.ranks import find_place

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise TensorblameError("name the script to run, as in: tensorblame run train.py")
    target, *arguments = command
    output.check_trace_name(options.trace)
    trace = options.trace or _default_trace(target)
    outputs, label = output.Outputs(options), find_place().label
    outputs.check([tagged(trace, label)], "trace", tag=label)
    if misplaced := [word for word in arguments if word.partition("=")[0] in _OWN_OPTIONS]:
        say(f"tensorblame: {misplaced[0]} goes to the program. Ours come before its name.")

    detail = Detail.from_flags(full=options.full, kernels=not options.no_kernels)
    family = Family.open(trace, detail)
    overseer = Overseer(options, outputs, family)
    supervise(overseer.poll, overseer.conclude)
    return Job(options, overseer, detail, family).run(target, arguments, trace)
