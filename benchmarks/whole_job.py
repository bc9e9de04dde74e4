"""What `tensorblame run` adds to a healthy job of a minute, from its start to its report.

The bare job and the recorded one run at the same time, each with its workers on one core, and then
change cores. So they see the same machine, and no work of ours hides on an idle core.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import IS_TRIAL, row

JOB = str(Path(__file__).with_name("trainer_job.py"))
RECORDED = ("-m", "tensorblame", "run", "--json", "report.json")
SECONDS, FEWEST_STEPS, TARGET = 60, 20, 1.02


def run(folder: str, core: int, *arguments: str) -> tuple[float, float]:
    """The seconds of the whole job, and of one step."""
    os.sched_setaffinity(0, {core})  # of this thread, and so of its child
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, float(done.stdout.split()[-1])


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    turns = [(cores[0], cores[-1]), (cores[-1], cores[0])][: 1 if IS_TRIAL else 2]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(min(len(cores), 2)) as pool:
        steps, times = FEWEST_STEPS, []
        if not IS_TRIAL:
            whole, step = pool.submit(run, folder, cores[0], JOB, str(steps)).result()
            steps += max(round((SECONDS - whole) / step), 0)
        for one, other in turns:
            bare = pool.submit(run, folder, one, JOB, str(steps))
            ours = pool.submit(run, folder, other, *RECORDED, JOB, str(steps))
            times.append((ours.result()[0], bare.result()[0]))
        verdict = json.loads(Path(folder, "report.json").read_text())["verdict"]
    ratios = [ours / bare for ours, bare in times]
    ratio = statistics.geometric_mean(ratios)
    row(
        f"A whole Trainer job with two workers, {steps} steps, start and report included",
        f"{ratio:.3f}x ({' and '.join(f'{each:.3f}' for each in ratios)}); {verdict}",
        f"bare {statistics.mean(bare for _, bare in times):.0f} s",
        f"{TARGET}x",
        ratio <= TARGET and verdict == "healthy",
    )


if __name__ == "__main__":
    main()
