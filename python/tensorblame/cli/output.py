"""The options and exit statuses that the reporting verbs share."""

import argparse
import os
import sys

from tensorblame.errors import TensorblameError

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.report import Report

BAD_INPUT, LEAK_FOUND = 2, 3


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON; - is stdout")
    parser.add_argument(
        "--fail-on-leak", action="store_true", help=f"exit with {LEAK_FOUND} if memory leaks"
    )


class JsonOutput:
    """Checks the path at once, so that a mistake does not show only after a long run."""

    def __init__(self, path: str) -> None:
        from tensorblame.render.json_report import is_json_report

        self._name = path
        self._path = None if path == "-" else os.path.abspath(path)
        if self._path is None:
            return
        is_new = not os.path.lexists(path)
        try:
            if is_new or os.path.isfile(path) or os.path.isdir(path):
                with open(path, "ab+") as file:
                    file.seek(0)
                    beginning = file.read(64)
                if beginning and not is_json_report(beginning):
                    raise TensorblameError(
                        f"{path} exists and is not a tensorblame report, so it is left as it is"
                    )
            if is_new:
                os.unlink(path)
        except OSError as error:
            raise TensorblameError(f"cannot write {path}: {error.strerror}") from None

    def write(self, text: str) -> None:
        try:
            if self._path is None:
                print(text, file=sys.__stdout__, flush=True)
                return
            with open(self._path, "w", encoding="ascii") as file:
                print(text, file=file)
        except OSError as error:
            raise TensorblameError(f"cannot write {self._name}: {error.strerror}") from None


def exit_status(report: "Report", *, fail_on_leak: bool) -> int:
    leaks = any(f.severity == "problem" and f.bytes_per_step for f in report.findings)
    return LEAK_FOUND if fail_on_leak and leaks else 0
