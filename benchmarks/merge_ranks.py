"""The time and memory that `tensorblame report` takes to merge the traces of 64 ranks.

Two runs of a narrow 12-layer GPT-2 are recorded, one with a leak. The healthy trace is copied
for 63 ranks, since recording each would take an hour and change nothing for the reader.
"""

import argparse
import dataclasses
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from harness import row
from transformers import GPT2Config, GPT2LMHeadModel

from tensorblame.extension import core
from tensorblame.model import run_info as notes
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session
from tensorblame.units import size

RANKS, LEAKY_RANK = 64, 37
TARGET_SECONDS = 10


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as name:
        folder, output = Path(name), Path(name, "report.json")
        record(folder, [rank for rank in range(RANKS) if rank != LEAKY_RANK], steps, leaks=False)
        record(folder, [LEAKY_RANK], steps, leaks=True)
        total = sum(path.stat().st_size for path in folder.iterdir())

        command = [sys.executable, "-m", "tensorblame", "report", "--json", str(output), name]
        start, resident, cpu = time.perf_counter(), 0, 0.0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as merger:
            process = psutil.Process(merger.pid)
            while merger.poll() is None:
                resident = max(resident, process.memory_info().rss)
                cpu = sum(process.cpu_times()[:2])
                time.sleep(0.02)
        seconds = time.perf_counter() - start
        findings = json.loads(output.read_text())["findings"]

    problems = [(f["holder"], f["ranks"]) for f in findings if f["severity"] == "problem"]
    if problems != [("kept[*]", [LEAKY_RANK])]:
        sys.exit(f"The merged report is wrong: {problems}")
    work = f"Merging {RANKS} traces, {size(total)} in all"
    ours = f"{seconds:.1f} s ({cpu:.1f} s of CPU time), {size(resident)}"
    row(work, ours, "", f"{TARGET_SECONDS} s", seconds <= TARGET_SECONDS)


if __name__ == "__main__":
    main()
