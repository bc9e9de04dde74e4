"""Runs the doctor's examination in a child process, so that a crash or a hang is a result.

Importing this module imports neither torch nor the C core.
"""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from tensorblame.model.checks import Check

CPU_SOURCES = ("CPU blocks", "stacks", "heap scan")
CUDA_SOURCES = ("CUDA blocks", "CUPTI callbacks", "CUPTI activity", "NVML")
REPORT_IT = "Report this as a bug in tensorblame, with this output."

_TIMEOUT_SECONDS = 180


@dataclass
class Checkup:
    versions: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]


class Log:
    """The child's side. Each line is written at once, because the next statement may crash."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def version(self, name: str, text: str) -> None:
        self._write("version", name, text)

    def check(self, *checks: Check) -> None:
        for check in checks:
            self._write("check", *check)

    def skip(self, names: tuple[str, ...], reason: str) -> None:
        self.check(*(Check(name, "skipped", reason) for name in names))

    def stage(self, name: str, remedy: str) -> None:
        """If the process dies before the next stage, that is the check that failed."""
        self._write("stage", name, remedy)

    def finish(self) -> None:
        self._write("finished")

    def _write(self, *fields: str) -> None:
        print(json.dumps(fields), file=self._file, flush=True)


def examine(timeout_seconds: float = _TIMEOUT_SECONDS) -> Checkup:
    if sys.platform == "win32":  # where a child cannot be handed the log
        remedy = "Use WSL 2. Here, only `tensorblame explain` works."
        return Checkup(checks=[Check("C core", "failed", "It needs Linux.", remedy)])
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as errors:
        ending = _run_child(log, errors, timeout_seconds)
        checkup, finished = Checkup(), False
        stage, remedy = "Python", "Install tensorblame again with the Python that you run."
        for kind, *fields in _entries(log):
            if kind == "version":
                checkup.versions[fields[0]] = fields[1]
            elif kind == "check":
                checkup.checks.append(Check(*fields))  # type: ignore[arg-type]
            elif kind == "stage":
                stage, remedy = fields
            else:
                finished = True
        if ending or not finished:
            detail = f"The test process {ending or 'ended early'}. {_last_line(errors)}"
            checkup.checks.append(Check(stage, "failed", detail.strip(), remedy))
    done = {check.name for check in checkup.checks}
    checkup.checks += [
        Check(name, "skipped", "not reached")
        for name in (*CPU_SOURCES, *CUDA_SOURCES)
        if name not in done
    ]
    return checkup


def _run_child(log: IO[bytes], errors: IO[bytes], timeout_seconds: float) -> str | None:
    """Return how it failed, or None if it ended with status 0."""
    # With our own path, it finds the same tensorblame and the same torch.
    program = (
        "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
        "from tensorblame.doctor.child import main; main(int(sys.argv[2]))"
    )
    child = subprocess.Popen(
        [sys.executable, "-c", program, json.dumps(sys.path), str(log.fileno())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=errors,
        pass_fds=[log.fileno()],
    )
    try:
        status = child.wait(timeout_seconds)
    except subprocess.TimeoutExpired:
        return f"had not finished after {timeout_seconds:g} seconds"
    finally:
        child.kill()
        # A process that is stuck in the driver cannot be killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}" if status else None


def _entries(log: IO[bytes]) -> Iterator[list[str]]:
    log.seek(0)
    return (json.loads(line) for line in log if line.endswith(b"\n"))


def _last_line(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return f"Its last message: {lines[-1][:300]}" if lines else ""
