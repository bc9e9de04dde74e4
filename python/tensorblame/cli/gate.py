"""`--fail-on-leak`, which passes only a run that is known to have no leak."""

import argparse

from tensorblame.errors import say

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.model.diagnosis import Diagnosis

LEAK_FOUND, CANNOT_JUDGE = 3, 4


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on-leak",
        action="store_true",
        help=f"exit with {LEAK_FOUND} if memory leaks, and with {CANNOT_JUDGE} if that is unknown",
    )


def judge(diagnosis: "Diagnosis | None", *, is_whole_job: bool = True) -> int:
    """The exit status. None stands for a report that could not be made."""
    from tensorblame.model.diagnosis import is_leak

    if diagnosis is None:
        return _cannot_judge("there is no report")
    if any(map(is_leak, diagnosis.findings)):
        return LEAK_FOUND
    if not is_whole_job:
        return _cannot_judge("the job goes on as another program, which is not recorded")
    return 0 if diagnosis.conclusive else _cannot_judge("see the report's limits")


def _cannot_judge(reason: str) -> int:
    say(f"tensorblame: --fail-on-leak cannot tell whether memory leaks: {reason}")
    return CANNOT_JUDGE
