"""What importing tensorblame, and asking it for help, add to starting Python."""

import statistics
import subprocess
import sys
import time

from harness import row

COMMANDS = {
    "bare": ["-c", "pass"],
    "bare again": ["-c", "pass"],
    "`import tensorblame`": ["-c", "import tensorblame"],
    "`tensorblame --help`": ["-m", "tensorblame", "--help"],
}
TARGETS_MS = {"`import tensorblame`": 50, "`tensorblame --help`": 150}


def milliseconds(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    rounds = [{name: milliseconds(line) for name, line in COMMANDS.items()} for _ in range(21)]
    added = {name: statistics.median(t[name] - t["bare"] for t in rounds) for name in COMMANDS}
    for name, target in TARGETS_MS.items():
        ours = f"{added[name]:.1f} ms (noise {abs(added['bare again']):.1f})"
        row(f"{name}, over bare Python", ours, "", f"{target} ms", added[name] <= target)


if __name__ == "__main__":
    main()
