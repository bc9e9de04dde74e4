"""Training that runs out of memory and tells its callback nothing, as Trainer does."""

import contextlib

import torch

from tensorblame.callbacks.monitor import Monitor


def train(_rank):
    monitor = Monitor()
    monitor.begin()
    for size in (8, 8, 8, 1 << 40):
        torch.empty(size, device="cuda")
        monitor.end_step()


with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
    torch.multiprocessing.start_processes(train, start_method="fork")
