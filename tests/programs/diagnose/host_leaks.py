"""Jobs whose host memory grows outside their tensors."""

import collections
import ctypes
import io

import numpy as np
import torch

import tensorblame
from programs import main
from tensorblame.record.scan.schedule import Schedule

STEPS = 48


def trainer(depth=1):
    """Returns the function that does one step, and gives its loss with the graph."""
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def train():
        x = torch.ones(4, 8)
        for _ in range(depth):
            x = model(x).tanh()
        loss = x.sum()
        loss.backward()
        optimizer.step()
        return loss

    return train


def summed_losses(depth):
    train, total = trainer(depth), 0
    for _ in range(STEPS):
        loss = train()
        total += loss


def kept_losses(depth):
    train, kept = trainer(depth), {}
    for step in range(STEPS):
        loss = train()
        kept[step] = loss


def kept_arrays(depth):
    train, kept = trainer(depth), {}
    for step in range(STEPS):
        train()
        kept[step] = np.ones(1 << 17)


def kept_bytes(depth):
    train, kept = trainer(depth), {}
    for step in range(STEPS):
        train()
        kept[step] = b"x" * ((1 << 20) + step)


def file_in_memory():
    train, kept = trainer(), io.BytesIO()
    for _ in range(STEPS):
        train()
        kept.write(bytes(1 << 20))


def an_array_in_each_of_two_epochs():
    train, kept = trainer(), []
    for step in range(42):
        train()
        if step % 20 == 19:
            kept.append(np.ones(5 << 20))


def in_the_last_steps(steps):
    train, kept = trainer(), []
    for step in range(200):
        train()
        if step >= 200 - steps:
            kept.append(b"x" * ((20 << 20) + step))


def native_copies():
    train = trainer()
    for _ in range(STEPS):
        train()
        ctypes.CDLL(None).strdup(b"x" * (1 << 20))


def in_freed_memory(kind, first_step):
    """Set-up leaves holes between blocks that stay, and the leak fits in those."""
    make = {"malloc": lambda: b"x" * 30_000, "python": lambda: [str(n) for n in range(1000)]}[kind]
    train, blocks, kept = trainer(), [make() for _ in range(2000)], []
    blocks = blocks[::4]  # an arena of Python's goes back to the system only when it is empty
    for step in range(200):
        train()
        if step >= first_step:
            kept.extend(make() for _ in range(4))


def beside_a_buffer_that_fills():
    """The size of its tensors is just above one of jemalloc's classes."""
    train, recent = trainer(), collections.deque(maxlen=100)
    for _ in range(STEPS):
        train()
        recent.append(torch.ones((1 << 18) + 64))


def loss_of_each_epoch(epochs):
    """No scan comes after the first epoch's, as when scans have used up their time."""
    train = trainer(20)
    for _ in range(epochs):
        total = 0
        for step in range(40):
            total += train()
            if step == 35:
                Schedule.is_due = lambda *_, **__: False


class Names(torch.utils.data.Dataset):
    def __init__(self):
        self.names = [str(index).ljust(2000) for index in range(60_000)]

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return torch.full((8,), float(len(self.names[index])))


def forked_workers():
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    data = Names()
    loader = torch.utils.data.DataLoader(
        data, 128, shuffle=True, num_workers=1, multiprocessing_context="fork"
    )
    for _, rows in zip(range(40), loader, strict=False):
        model(rows).sum().backward()
        optimizer.step()


class CachingNames(torch.utils.data.Dataset):
    def __init__(self):
        self.names, self.cache = [str(index).ljust(2000) for index in range(20_000)], []

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.cache.append(torch.ones(1 << 20))
        return torch.ones(8)


def workers_of_a_fork_server():
    """They begin before the recording, and so are seen only from outside."""
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    loader = torch.utils.data.DataLoader(
        CachingNames(), num_workers=1, multiprocessing_context="forkserver"
    )
    batches = iter(loader)
    with tensorblame.profile() as run:
        for rows in batches:
            model(rows).sum().backward()
            optimizer.step()
    print(run.report().to_json())


if __name__ == "__main__":
    main(globals())
