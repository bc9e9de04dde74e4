"""`tensorblame report`: diagnose a trace or a snapshot, or those of a job's ranks."""

import argparse

from tensorblame.cli import gate, output

SUMMARY = "report on a trace, a PyTorch snapshot or a folder of ranks"
EXAMPLES = """
  tensorblame report train-4242.tbt        # also if the job was killed or runs
  tensorblame report traces/               # merges the ranks of the latest job
  tensorblame report --html report.html snapshot.pickle
  tensorblame report --perfetto timeline.json run.tbt
  tensorblame report --json - --fail-on-leak --max-peak 20GiB run.tbt"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (TRACE | SNAPSHOT | FOLDER)..."
    output.add_options(parser)
    parser.add_argument("--perfetto", metavar="FILE", help="also write a timeline for Perfetto")
    parser.add_argument("paths", nargs="+", metavar="TRACE", help=argparse.SUPPRESS)


def execute(options: argparse.Namespace) -> int:
    from tensorblame.cli.inputs import Inputs
    from tensorblame.render.text import report_sections

    inputs = Inputs(options.paths, source=not options.no_source)
    outputs = output.Outputs(options)
    outputs.check(inputs.files, "input")
    report = inputs.report(with_charts=bool(options.html))
    outputs.write_report(report)
    outputs.write_timeline(inputs.reported_on)
    outputs.print(report_sections(report))
    if outputs.has_failed or outputs.has_fault or inputs.lacks_a_named_file:
        return output.BAD_INPUT
    return gate.judge(report, options)
