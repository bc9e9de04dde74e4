"""Making the rules for the callbacks' categories must leave no mark on the program's figures."""

import torch

from support import MIB, traced
from tensorblame.callbacks import splitter
from tensorblame.callbacks.monitor import Monitor


def test_its_memory_is_not_the_programs_growth(monkeypatch):
    kept = []
    monkeypatch.setattr(splitter, "_rules_so_far", lambda: kept.append(b"x" * (64 * MIB)))

    def program():
        monitor = Monitor()
        monitor.begin()
        for _ in range(4):
            torch.ones(8)
            monitor.end_step()
            monitor.log("train", id)
        monitor.end()

    resident = [sample.host_bytes for sample in traced(program).samples]
    assert len(kept) == 4 and resident[-1] < resident[0] + 96 * MIB
