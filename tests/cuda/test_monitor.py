"""What the callbacks would log of a job on a GPU. No framework is needed for that."""

import re

import pytest
import torch

from support import MIB, PROGRAMS, device, record
from support.failing import deep
from tensorblame.callbacks.monitor import Monitor


def test_a_steps_peak_is_that_of_the_gpu_and_is_split_as_in_the_report():
    logged = []

    def program():
        model, monitor, _on_host = deep(4), Monitor(), torch.empty(1 << 30, dtype=torch.uint8)
        optimizer = torch.optim.AdamW(model.parameters())
        monitor.begin()
        for rows in [64] * 9 + [4096, 64]:
            for _ in range(2):
                model(torch.ones(rows, 512, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            monitor.end_step()
            monitor.log("train", logged.append)
        monitor.end()

    gpu = device(record(program), "cuda:0")
    large = {
        name.partition("/")[2].replace("_", " "): n * MIB for name, n in logged[9].items() if n
    }
    assert large == pytest.approx({"peak": gpu.peak_bytes, **gpu.peak.categories}, abs=1024)
    assert logged[10]["memory_mib/peak"] == logged[8]["memory_mib/peak"] < large["peak"] / MIB


def test_a_forked_rank_whose_launcher_catches_the_error_still_reports(launch):
    stderr = launch(PROGRAMS / "cuda/unfinished_training.py").stderr
    assert re.search(r"OUT OF MEMORY .* refused on cuda:0, in step 4\b", stderr), stderr
