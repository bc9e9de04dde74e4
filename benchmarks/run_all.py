"""Runs every benchmark, or those named, and prints the figures of docs/dev/benchmarks.md."""

import functools
import importlib.metadata
import os
import platform
import queue
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
# In the table's order. Those that need all cores run alone, and the others two at a time.
NAMES = (
    "events",
    "allocator",
    "training",
    "whole_job",
    "shapes",
    "callbacks",
    "categories",
    "scans",
    "heaps",
    "traces",
    "logs",
    "startup",
    "merge_ranks",
    "page_load",
    "snapshot_reading",
    "fit_accuracy",
    "fit_peers",
)
ALONE = ("whole_job", "merge_ranks", "page_load")
LONGEST = ("fit_accuracy", "scans", "heaps", "fit_peers", "traces")  # these start first
LANES = 2


def gpu_name() -> str:
    question = (
        "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    )
    return subprocess.check_output([sys.executable, "-c", question], text=True).strip()


def commands_of(name: str, has_gpu: bool) -> list[list[str]]:
    plain = [sys.executable, str(FOLDER / f"{name}.py")]
    with_cuda = plain if has_gpu else [str(FOLDER.parent / "tests/gpusim/run"), *plain]
    if name == "training":
        return [plain, [*with_cuda, "--cuda"]]
    return [with_cuda if name in ("events", "allocator") else plain]


def run_part(name: str, *, has_gpu: bool, cores: queue.SimpleQueue[int]) -> tuple[str, bool]:
    """Its rows, and whether it ran to its end. They also go to stderr as soon as it has."""
    core, start = cores.get(), time.monotonic()
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "BENCHMARK_CORE": str(core)}
    runs = [
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
        for command in commands_of(name, has_gpu)
    ]
    cores.put(core)
    rows = "".join(run.stdout for run in runs)
    print(f"{name} took {time.monotonic() - start:.0f} s\n{rows}", file=sys.stderr)
    return rows, all(run.returncode == 0 for run in runs)


def main() -> int:
    names = sys.argv[1:] or NAMES
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. There are: {', '.join(NAMES)}.")
    gpu = gpu_name()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores, "
        f"{gpu or 'the simulator for CUDA'}, CPython {platform.python_version()}, "
        f"PyTorch {importlib.metadata.version('torch')}, load {os.getloadavg()[0]:.1f}\n\n"
        "| Work | tensorblame | Peers | Target, at most |\n|---|---|---|---|",
        flush=True,
    )
    cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0))[-LANES:]:
        cores.put(core)
    part = functools.partial(run_part, has_gpu=bool(gpu), cores=cores)
    start = time.monotonic()
    results = {name: part(name) for name in names if name in ALONE}
    shared = [
        name for name in dict.fromkeys((*LONGEST, *names)) if name in names and name not in ALONE
    ]
    with ThreadPoolExecutor(1 if gpu else cores.qsize()) as pool:
        results |= zip(shared, pool.map(part, shared), strict=True)
    print("".join(results[name][0] for name in names), end="")
    print(f"All took {(time.monotonic() - start) / 60:.0f} min.", file=sys.stderr)
    return not all(has_run for _, has_run in results.values())


if __name__ == "__main__":
    sys.exit(main())
