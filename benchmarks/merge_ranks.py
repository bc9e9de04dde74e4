"""The time and memory that `tensorblame report` takes to merge the traces of 1,024 ranks.

Two runs of a narrow 12-layer GPT-2 are recorded, one with a leak. The healthy trace is copied for
the other ranks, since recording each would take hours and change nothing for the reader. They are
merged as a kill of all processes leaves them, and then with their summaries.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch
from harness import row
from transformers import GPT2Config, GPT2LMHeadModel

from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.job.summaries import leave_summary
from tensorblame.model import run_info as notes
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session
from tensorblame.units import size

RANKS, LEAKY_RANK = 1024, 37
TARGET_SECONDS, TARGET_BYTES = 30, 1 << 30


def record(folder: Path, ranks: list[int], steps: int, *, leaks: bool) -> None:
    original = folder / "original"
    recording = session.start(Owner.PROFILE, Recording(str(original)))
    sizes = {"vocab_size": 2000, "n_positions": 64, "n_embd": 32, "n_layer": 12, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=None))
    optimizer, kept = torch.optim.AdamW(model.parameters()), []
    for _ in range(steps):
        tokens = torch.randint(2000, (1, 16))
        outputs = model(tokens, labels=tokens)
        optimizer.zero_grad()
        outputs.loss.backward()
        optimizer.step()
        if leaks:
            kept.append(outputs.logits.detach())
    info = dataclasses.replace(recording.snapshot().info, world_size=RANKS)
    for info.rank in ranks:
        core.note(notes.RUN_KEY, notes.pack(info))
        shutil.copyfile(original, folder / f"run.rank{info.rank}.tbt")
    recording.stop()
    original.unlink()


def merge(folder: Path, work: str) -> None:
    command = [sys.executable, "-m", "tensorblame", "report", "--json", "report.json", "."]
    start, resident = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder) as merger:
        first = psutil.Process(merger.pid)
        while merger.poll() is None:
            with contextlib.suppress(psutil.Error):
                processes = (first, *first.children())
                resident = max(resident, sum(one.memory_info().rss for one in processes))
            time.sleep(0.1)
    seconds = time.perf_counter() - start
    findings = json.loads((folder / "report.json").read_text())["findings"]
    problems = [(f["holder"], f["ranks"]) for f in findings if f["severity"] == "problem"]
    if problems != [("kept[*]", [LEAKY_RANK])]:
        sys.exit(f"The merged report is wrong: {problems}")
    is_met = seconds <= TARGET_SECONDS and resident <= TARGET_BYTES
    row(work, f"{seconds:.1f} s, {size(resident)}", "", f"{TARGET_SECONDS} s, 1 GiB", is_met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record(folder, [rank for rank in range(RANKS) if rank != LEAKY_RANK], steps, leaks=False)
        record(folder, [LEAKY_RANK], steps, leaks=True)
        paths = [str(path) for path in folder.iterdir()]
        work = f"Merging {RANKS:,} traces, {size(sum(map(os.path.getsize, paths)))} in all"
        merge(folder, f"{work}, with no summaries")
        with ProcessPoolExecutor() as pool:
            list(pool.map(summarise, paths))
        merge(folder, f"{work}, with summaries")


def summarise(path: str) -> None:
    """Its writer is this process, which has not ended."""
    leave_summary(path, dataclasses.replace(read_trace(path), ended="finished"))


if __name__ == "__main__":
    main()
