"""`tensorblame diff`: what a change did to the peak, and to the findings."""

import argparse

from tensorblame.cli import output
from tensorblame.errors import TensorblameError

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.cli.inputs import Inputs
    from tensorblame.compare.runs import Run
    from tensorblame.model.diff import Side

SUMMARY = "compare two runs: the change in the peak by line, and findings that are new or gone"
EXAMPLES = """
  tensorblame run -o old.tbt train.py      # then change the code, and
  tensorblame run -o new.tbt train.py
  tensorblame diff old.tbt new.tbt
  tensorblame diff --html diff.html main-ranks/ branch-ranks/
  tensorblame diff --json - before.pickle after.pickle"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] OLD NEW"
    add = parser.add_argument
    add("old", metavar="OLD", help="a trace, a PyTorch snapshot or a folder of ranks")
    add("new", metavar="NEW", help="the same, from after the change")
    output.add_json_option(parser)
    add("--html", metavar="FILE", help="also write it as a page")
    add("--no-source", action="store_true", help="leave the program's source out of every output")


def _read(side: "Side", path: str, inputs: "Inputs", *, source: bool) -> "Run":
    from tensorblame.compare.runs import run_of
    from tensorblame.formats.opening import open_run
    from tensorblame.report import without_source

    report = inputs.report(with_charts=False)
    traces = map(open_run, inputs.reported_on)
    return run_of(side, path, report, traces if source else map(without_source, traces))


def execute(options: argparse.Namespace) -> int:
    from tensorblame.cli.inputs import Inputs
    from tensorblame.compare.diff import compare
    from tensorblame.render.diff import diff_sections

    if not (options.old and options.new):  # as from an unset shell variable
        raise TensorblameError(f"{'NEW' if options.old else 'OLD'} is an empty file name")
    source = not options.no_source
    old, new = (Inputs([path], source=source) for path in (options.old, options.new))
    outputs = output.Outputs(options)
    outputs.check([*old.files, *new.files], "input")
    diff = compare(
        _read("old", options.old, old, source=source), _read("new", options.new, new, source=source)
    )
    outputs.write_diff(diff)
    outputs.print(diff_sections(diff))
    return output.BAD_INPUT if outputs.has_failed or outputs.has_fault else 0
