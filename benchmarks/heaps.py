"""What recording adds to the peak memory and the longest step of a job with a large heap."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import row

JOB = str(Path(__file__).with_name("heap_job.py"))
LONGEST_STALL = 0.5


class Cost(NamedTuple):
    peak_mib: int
    longest_step: float


def measure(*arguments: str) -> Cost:
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *arguments], **streams) as job:
        longest = float(job.stdout.read())
        return Cost(os.wait4(job.pid, 0)[2].ru_maxrss >> 10, longest)


def compare(objects: int, shape: str, health: str, folder: Path) -> None:
    job, report = (JOB, shape, str(objects), health), folder / "report.json"
    outputs = ("-o", str(folder / "run.tbt"), "--json", str(report))
    bare, ours = measure(*job), measure("-m", "tensorblame", "run", *outputs, *job)
    found = json.loads(report.read_text())
    holders = [f"`{f['holder']}`" for f in found["findings"] if f["severity"] == "problem"]
    added, allowed = ours.peak_mib - bare.peak_mib, bare.peak_mib // 20 + 64
    is_right = found["verdict"] == "healthy" if health == "healthy" else holders == ["`kept[*]`"]
    row(
        f"Heap of {objects // 10**6} million objects, {shape}, {health}",
        f"peak {added:+,} MiB, longest step {ours.longest_step:.2f} s; "
        f"{', '.join(holders) or found['verdict']}",
        f"bare {bare.peak_mib:,} MiB, {bare.longest_step:.2f} s",
        f"{allowed:+} MiB, {LONGEST_STALL} s",
        is_right and added <= allowed and ours.longest_step <= LONGEST_STALL,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for case in itertools.product(
            (10**6, 10**7), ("tensors", "records"), ("healthy", "leaking")
        ):
            compare(*case, Path(folder))


if __name__ == "__main__":
    main()
