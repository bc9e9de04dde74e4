"""Parses the command line and runs a verb."""

import argparse

from tensorblame.cli import doctor, explain, report, run
from tensorblame.cli.output import BAD_INPUT
from tensorblame.errors import TensorblameError, say

_EXAMPLES = """examples:
  tensorblame run train.py --epochs 3
  tensorblame report train-4242.tbt
  tensorblame explain slurm-4242.out
  tensorblame run --help"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorblame",
        description="Find what holds a PyTorch program's memory, and how to free it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for name, verb in (("run", run), ("report", report), ("explain", explain), ("doctor", doctor)):
        options = verbs.add_parser(
            name,
            help=verb.SUMMARY,
            description=verb.SUMMARY,
            epilog=f"examples:{verb.EXAMPLES}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        verb.configure(options)
        options.set_defaults(execute=verb.execute)
    return parser


def main() -> int:
    options = make_parser().parse_args()
    try:
        status: int = options.execute(options)
    except TensorblameError as error:
        say(f"tensorblame: {error}")
        return BAD_INPUT
    return status
