"""`--fail-on-leak` and `--max-peak`. Each passes only a run that is known to deserve it."""

import argparse

from tensorblame.errors import say

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.model.diagnosis import Diagnosis

FAILED, CANNOT_JUDGE = 3, 4


def _size(text: str) -> int:
    from tensorblame.units import parse_size

    if not (count := parse_size(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MiB or 20GiB")
    return count


def add_options(parser: argparse.ArgumentParser) -> None:
    statuses = f"exit with {FAILED} if {{}}, and with {CANNOT_JUDGE} if that is unknown"
    parser.add_argument("--fail-on-leak", action="store_true", help=statuses.format("memory leaks"))
    parser.add_argument(
        "--max-peak",
        metavar="SIZE",
        type=_size,
        help=statuses.format("tensors on the fullest device take more, as in 20GiB"),
    )


def judge(diagnosis: "Diagnosis | None", options: argparse.Namespace) -> int:
    """The exit status. None stands for a report that could not be made."""
    statuses = [_judge_leaks(diagnosis)] if options.fail_on_leak else []
    statuses += [_judge_peak(diagnosis, options.max_peak)] if options.max_peak else []
    return min(filter(None, statuses), default=0)


def _judge_leaks(diagnosis: "Diagnosis | None") -> int:
    from tensorblame.model.diagnosis import is_leak

    if diagnosis and any(map(is_leak, diagnosis.findings)):
        return FAILED
    if diagnosis and diagnosis.conclusive:
        return 0
    reason = "see the report's limits" if diagnosis else "there is no report"
    say(f"tensorblame: --fail-on-leak cannot tell whether memory leaks: {reason}")
    return CANNOT_JUDGE


def _judge_peak(diagnosis: "Diagnosis | None", most: int) -> int:
    from tensorblame.units import size

    peak = max((one.peak_bytes for one in diagnosis.processes), default=0) if diagnosis else 0
    if peak > most:
        say(f"tensorblame: tensors peak at {size(peak)}, {size(peak - most)} over --max-peak")
        return FAILED
    if diagnosis and diagnosis.knows_peak:
        return 0
    reason = "not all of the job was recorded to its end" if diagnosis else "there is no report"
    say(f"tensorblame: --max-peak cannot tell how high tensors peak: {reason}")
    return CANNOT_JUDGE
