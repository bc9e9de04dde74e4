"""`tensorblame explain`: diagnose an out-of-memory error from its text."""

import argparse
import sys

from tensorblame.cli import output

SUMMARY = "name the cause of an out-of-memory error, from its message or a job's log"
EXAMPLES = """
  tensorblame explain slurm-4242.out
  tensorblame explain -                    # then paste the error
  kubectl logs trainer-0 | tensorblame explain --json - -"""


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_json_option(parser)
    parser.add_argument("log", metavar="LOG", help="a log or a saved notebook; - is stdin")


def execute(options: argparse.Namespace) -> int:
    from tensorblame.cli.progress import Progress
    from tensorblame.errors import say
    from tensorblame.explain.input import chunks_of
    from tensorblame.explain.reader import read_log
    from tensorblame.explain.verdict import diagnose_log
    from tensorblame.render.terminal import is_terminal
    from tensorblame.render.text import explanation_sections

    outputs = output.Outputs(options)
    outputs.check([options.log], "log")
    if options.log == "-" and is_terminal(sys.stdin):
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        say(f"Paste the error, then press {end} on a line of its own.")
    with Progress() as progress:
        diagnosis = diagnose_log(read_log(progress.counting(chunks_of(options.log))))
    outputs.write_json(diagnosis)
    outputs.print(explanation_sections(diagnosis))
    return output.BAD_INPUT if outputs.has_failed or outputs.has_fault else 0
