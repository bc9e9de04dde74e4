"""Parts that the programs share."""

import contextlib
import os
import signal

import torch
from torch import nn

from tensorblame.record import attachment
from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.record.scan import models, scanner
from tensorblame.session.ownership import Owner, session


def trainer():
    """Returns the function that does one step, and gives its loss."""
    model = nn.Sequential(nn.Linear(8, 256), nn.Dropout(), nn.Linear(256, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train():
        optimizer.zero_grad()
        loss = model(torch.randn(16, 8)).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return train


def leak(steps=14):
    train, kept = trainer(), []
    for _ in range(steps):
        train()
        kept.append(torch.ones(1 << 16))


def quick_leak():
    """It is found all the same, but with no holder."""
    leave_out_heap_walks()
    leak()


def churn(times):
    for _ in range(times):
        torch.empty(1)


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def holders_in(report):
    return [finding.holder for finding in report.findings if finding.severity == "problem"]


def during_scans(action):
    """Calls it in the middle of each scan, on the scan's thread."""
    walk_heap = scanner.walk_heap

    def walk(*args, **kwargs):
        action()
        return walk_heap(*args, **kwargs)

    scanner.walk_heap = walk


def leave_out_heap_walks():
    """The pauses remain. For programs that could not afford a walk in each."""
    attachment.adopt_cpu_tensors = lambda _: True
    scanner.Scanner.scan = lambda *_: False
    models.ModelWatch.inspect = lambda *_: None


@contextlib.contextmanager
def recording(path=None, *, is_default_path=False, **detail):
    """Like profile(), with no report."""
    running = Recording(path, Detail(**detail), is_default_path=is_default_path)
    session.start(Owner.PROFILE, running)
    try:
        yield running
    finally:
        running.stop()
