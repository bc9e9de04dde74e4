"""Processor time and memory for the report on a large PyTorch snapshot."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile

from harness import row

EVENTS, LINES, NATIVE_FRAMES = 300_000, 250, 80
BASE, BLOCK = 1 << 46, 2 << 20


def snapshot() -> dict:
    native = [{"filename": "??", "name": f"at::f{n}()", "line": 0} for n in range(NATIVE_FRAMES)]
    lines = [{"filename": "train.py", "name": "main", "line": n + 1} for n in range(LINES)]
    events = [
        {
            "action": action,
            "addr": BASE,
            "size": BLOCK,
            "stream": 0,
            "time_us": (1 << 50) + number,
            "frames": [*native, lines[number % LINES]],
        }
        for number in range(EVENTS // 3)
        for action in ("alloc", "free_requested", "free_completed")
    ]
    blocks = [{"size": BLOCK, "state": "inactive"}]
    segment = {"address": BASE, "total_size": BLOCK, "blocks": blocks}
    return {"segments": [segment], "device_traces": [events]}


def write(path: str) -> None:
    with open(path, "wb") as file:
        pickle.dump(snapshot(), file)


def main() -> None:
    with tempfile.NamedTemporaryFile() as file:
        # In another process, as a child's peak memory starts from its parent's.
        writer = multiprocessing.Process(target=write, args=[file.name])
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "tensorblame", "report", file.name]
        _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit("the report failed")
        work = f"Report on a snapshot of {EVENTS:,} events, {os.path.getsize(file.name) >> 20} MiB"
        row(work, f"{used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main()
