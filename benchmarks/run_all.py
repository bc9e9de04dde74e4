"""Runs every benchmark, or those named, and prints the table of docs/performance.md."""

import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
NAMES = (
    "events",
    "allocator",
    "training",
    "shapes",
    "categories",
    "callbacks",
    "scans",
    "heaps",
    "traces",
    "startup",
    "merge_ranks",
    "page_load",
    "snapshot_reading",
    "fit_accuracy",
    "fit_peers",
)


def gpu_name() -> str:
    question = (
        "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    )
    return subprocess.check_output([sys.executable, "-c", question], text=True).strip()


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
    failed = False
    for name in names:
        command = [sys.executable, str(FOLDER / f"{name}.py")]
        if name in ("events", "allocator") and not gpu:
            command.insert(0, str(FOLDER.parent / "tests/gpusim/run"))
        for flags in ([], ["--cuda"]) if name == "training" and gpu else ([],):
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            failed |= subprocess.run([*command, *flags], env=environment).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
