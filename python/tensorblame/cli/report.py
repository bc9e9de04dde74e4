"""`tensorblame report`: diagnose a trace."""

import argparse
import sys

from tensorblame.cli import output

SUMMARY = "print the report on a trace, also of a job that was killed or still runs"


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_options(parser)
    parser.add_argument("trace", metavar="TRACE")


def execute(options: argparse.Namespace) -> int:
    from tensorblame.errors import encodable
    from tensorblame.report import report_on
    from tensorblame.trace.opening import open_run

    json_output = output.JsonOutput(options.json) if options.json else None
    report = report_on(open_run(options.trace))
    if json_output:
        json_output.write(report.to_json())
    if options.json != "-":
        print(encodable(str(report), sys.stdout.encoding), flush=True)
    return output.exit_status(report, fail_on_leak=options.fail_on_leak)
