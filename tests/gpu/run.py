"""run.py FOLDER: all that needs a GPU, within ten minutes. `make test-gpu` calls it.

FOLDER gets four files, also when a stage fails or runs out of time: log.txt with all output,
figures.txt with the doctor's checks, the answers and the benchmarks, tests.xml, and traces.tar.gz.
"""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple, TextIO

ROOT = Path(__file__).resolve().parents[2]
IS_SIMULATED = importlib.util.find_spec("gpusim_oracle") is not None
SECONDS_IN_ALL = 550  # the rest is for the build before, and the archive after
PATIENCE = 3 if IS_SIMULATED else 1  # a CI machine is small and shared
SIMULATED = "This is the SIMULATOR. It shows that these stages work, and nothing about a GPU.\n"


class Stage(NamedTuple):
    name: str
    seconds: int  # at most
    arguments: list[str]  # of Python
    gives_figures: bool = True


def stages(folder: Path, scratch: Path) -> list[Stage]:
    """The most telling first, since the last may get no time."""
    tests = ["-m", "pytest", "tests/cuda", "-m", "not simulator", "-v", "--tb=short"]
    tests += [f"--basetemp={scratch}", f"--junitxml={folder / 'tests.xml'}"]
    # Each simulated process has a device to itself, and a simulated time means nothing.
    tests += ["-n", "2", "--dist", "loadfile"] * IS_SIMULATED
    trial = ["--trial"] * IS_SIMULATED
    return [
        Stage("doctor", 60, ["-m", "tensorblame", "doctor"]),
        Stage("tests", 400, tests, gives_figures=False),
        Stage("questions", 120, ["tests/gpu/questions.py"]),
        Stage("training", 100, ["benchmarks/training.py", "--cuda", *trial]),
        Stage("events", 100, ["benchmarks/events.py", "--quick", *trial]),
    ]


def write(text: str, files: list[TextIO]) -> None:
    for file in files:
        print(text, end="", file=file, flush=True)


def run(stage: Stage, seconds: float, files: list[TextIO]) -> str:
    """Returns how it ended. Nothing that it started is left to hold the GPU."""
    child = subprocess.Popen(
        [sys.executable, *stage.arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    copier = threading.Thread(target=lambda: [write(line, files) for line in child.stdout])
    copier.start()
    try:
        status = child.wait(seconds)
        return f"FAILED with status {status}" if status else "passed"
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        copier.join()


def pack_traces(scratch: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
        for path in sorted([*scratch.glob("*/*.tbt"), *scratch.glob("*/*.json")]):
            if not path.parent.is_symlink():
                packed.add(path, path.relative_to(scratch))


def main(folder: Path) -> int:
    deadline, endings = time.monotonic() + SECONDS_IN_ALL * PATIENCE, []
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        open(folder / "log.txt", "w") as log,
        open(folder / "figures.txt", "w") as figures,
    ):
        everywhere = [sys.stdout, log, figures]
        write(SIMULATED * IS_SIMULATED, everywhere)
        for stage in stages(folder, Path(scratch, "tests")):
            began, files = time.monotonic(), everywhere if stage.gives_figures else everywhere[:2]
            write(f"\n== {stage.name}\n", files)
            ending = run(stage, max(min(stage.seconds * PATIENCE, deadline - began), 0), files)
            endings.append(f"{stage.name:10} {time.monotonic() - began:4.0f} s  {ending}\n")
        pack_traces(Path(scratch, "tests"), folder / "traces.tar.gz")
        write("".join(["\n", *endings, SIMULATED * IS_SIMULATED]), everywhere)
    print(f"The log, figures and traces are in {folder}.")
    return int(any("FAILED" in ending for ending in endings))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
