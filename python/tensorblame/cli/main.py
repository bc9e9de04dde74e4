"""Parses the command line and runs a verb."""

import argparse
import sys

from tensorblame.cli import attach, diff, doctor, explain, fit, report, run, watch
from tensorblame.cli.output import BAD_INPUT
from tensorblame.errors import TensorblameError, say

_VERBS = {
    "run": run,
    "report": report,
    "watch": watch,
    "attach": attach,
    "diff": diff,
    "fit": fit,
    "explain": explain,
    "doctor": doctor,
}
_EXAMPLES = """examples:
  tensorblame run train.py --epochs 3
  tensorblame report train-4242.tbt
  tensorblame watch train-4242.tbt
  tensorblame attach 4242
  tensorblame diff old.tbt new.tbt
  tensorblame fit train.py --batch-size {batch}
  tensorblame explain slurm-4242.out
  tensorblame run --help"""


class _PrintVersion(argparse.Action):
    """Looks it up only when asked, as that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import distributions

        versions = (installed.version for installed in distributions(name="tensorblame"))
        print(parser.prog, next(versions, "from a checkout that is not installed"))
        parser.exit()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorblame",
        description="Find what holds a PyTorch program's memory, and how to free it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for name, verb in _VERBS.items():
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
    parser = make_parser()
    if not sys.argv[1:]:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    options = parser.parse_args()
    try:
        status: int = options.execute(options)
    except TensorblameError as error:
        say(f"tensorblame: {error}")
        return BAD_INPUT
    return status
