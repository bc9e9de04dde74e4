"""`tensorblame doctor`: what can be captured on this machine, and why not."""

import argparse

from tensorblame.cli.output import print_report

TYPE_CHECKING = False  # spares `--help` the imports
if TYPE_CHECKING:
    from tensorblame.doctor.runner import Checkup
    from tensorblame.render.terminal import Sections

SUMMARY = "check what can be captured here, and say how to fix what cannot"
EXAMPLES = """
  tensorblame doctor
  srun --gpus 1 tensorblame doctor         # on a node where jobs will run"""

CHECK_FAILED = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        f"{parser.description}\n\n"
        f"Exits with {CHECK_FAILED} if a check fails. Having no GPU is not a failure."
    )


def execute(options: argparse.Namespace) -> int:
    from tensorblame.doctor.runner import examine

    checkup = examine()
    print_report(render(checkup))
    return CHECK_FAILED if checkup.failures else 0


def render(checkup: "Checkup") -> "Sections":
    from tensorblame.render.terminal import Row
    from tensorblame.units import counted

    def row(label: str, text: str) -> Row:
        return Row(label, " ".join(text.split()))

    checks = []
    for check in checkup.checks:
        status = "FAILED" if check.status == "failed" else check.status
        checks.append(row(f"{status:9}{check.name:17}", check.detail))
        if check.remedy:
            checks.append(row(f"{'':9}{'  fix':17}", check.remedy))
    failures = len(checkup.failures)
    outcome = f"{counted(failures, 'check')} failed." if failures else "No check failed."
    versions = [row(f"{name:9}", text) for name, text in checkup.versions.items()]
    return [versions, checks, [row("", outcome)]]
