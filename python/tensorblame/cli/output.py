"""The options, outputs and exit statuses that the reporting verbs share."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence

from tensorblame.cli import gate
from tensorblame.errors import TensorblameError, say

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from typing import BinaryIO

    from tensorblame.model.diagnosis import Diagnosis
    from tensorblame.model.diff import Diff
    from tensorblame.model.fit import Fit
    from tensorblame.render.terminal import Sections
    from tensorblame.report import Report

BAD_INPUT = 2


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON; - is stdout")


def add_file_options(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)
    parser.add_argument("--html", metavar="FILE", help="also write it as a page with charts")
    parser.add_argument(
        "--no-source", action="store_true", help="leave the program's source out of every output"
    )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_file_options(parser)
    gate.add_options(parser)


def check_trace_name(name: str | None) -> None:
    if name in ("", "-"):
        raise TensorblameError(f"-o needs the name of a file for the trace, not {name!r}")


def say_interrupted(trace: str | None) -> None:
    if trace:
        say(f"tensorblame: interrupted. For the report: tensorblame report {trace}")


def print_report(sections: "Sections") -> None:
    """A reader that leaves early, such as `head`, does not change the exit status."""
    from tensorblame.render.terminal import for_stream

    try:
        print(for_stream(sections, sys.stdout), end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes again
        if not isinstance(error, BrokenPipeError):
            raise TensorblameError(f"cannot print the report: {error.strerror}") from None


def _format(option: str) -> tuple[str, Callable[[bytes], bool]]:
    if option == "html":
        from tensorblame.render.html.page import is_html_report

        return "HTML report", is_html_report
    if option == "perfetto":
        from tensorblame.render.perfetto import is_perfetto_trace

        return "timeline", is_perfetto_trace
    from tensorblame.render.json_report import is_json_report

    return "JSON report", is_json_report


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


class Outputs:
    """The files that the options ask for."""

    def __init__(self, options: argparse.Namespace) -> None:
        from tensorblame.cli.output_file import OutputFile

        self._files: dict[str, OutputFile] = {}
        for option in ("json", "html", "perfetto"):
            if (name := getattr(options, option, None)) == "":  # as from an unset shell variable
                raise TensorblameError(f"--{option} was given an empty file name")
            if name:
                self._files[option] = OutputFile(name, *_format(option), os.getcwd())
        self.has_failed = False  # for a reason that the user can mend
        self.has_fault = False  # of ours

    def check(self, others: Sequence[str], role: str, *, tag: str = "") -> None:
        """Called first, so that a mistake does not show only after a long run."""
        roles = dict.fromkeys(map(_identity, others), role)
        for file in (file.for_rank(tag) for file in self._files.values()):
            key = "stdout" if file.is_stdout else _identity(file.path)
            if key in roles and file.name != os.devnull:
                raise TensorblameError(
                    f"{file.name} cannot be both the {roles[key]} and the {file.role}"
                )
            roles[key] = file.role
            file.check()

    def print(self, sections: "Sections") -> None:
        if not any(file.is_stdout for file in self._files.values()):
            print_report(sections)

    def write_json(self, diagnosis: "Diagnosis | Diff", tag: str = "") -> None:
        from tensorblame.render.json_report import render_json

        self._write("json", tag, lambda file: file.write(f"{render_json(diagnosis)}\n".encode()))

    def write_report(self, report: "Report", tag: str = "") -> None:
        self.write_json(report, tag)
        self._write("html", tag, lambda file: file.write(report.to_html().encode()))

    def write_fit(self, fit: "Fit", program: str) -> None:
        from tensorblame.render.html.fit_page import render_fit_page
        from tensorblame.render.json_report import render_json

        self._write("json", "", lambda file: file.write(f"{render_json(fit)}\n".encode()))
        self._write("html", "", lambda file: file.write(render_fit_page(fit, program).encode()))

    def write_diff(self, diff: "Diff") -> None:
        from tensorblame.render.html.diff_page import render_diff_page

        self.write_json(diff)
        self._write("html", "", lambda file: file.write(render_diff_page(diff).encode()))

    def write_timeline(self, traces: Sequence[str]) -> None:
        def produce(file: "BinaryIO") -> None:
            from tensorblame.render.perfetto import write_perfetto

            for remark in write_perfetto(traces, file):
                say(f"tensorblame: {remark}")

        self._write("perfetto", "", produce)

    def _write(self, option: str, tag: str, produce: "Callable[[BinaryIO], object]") -> None:
        """A failure costs one message, and none of the other files."""
        if option not in self._files:
            return
        file = self._files[option].for_rank(tag)
        try:
            file.write(produce)
        except TensorblameError as error:
            say(f"tensorblame: {error}")
            self.has_failed = True
        except Exception as fault:
            from tensorblame.redact.messages import describe_fault

            say(f"tensorblame: could not make the {file.role}: {describe_fault(fault)}")
            self.has_fault = True
