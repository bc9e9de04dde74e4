"""Records a trace in a process of each role, and prints the role, its id and its parent's."""

import os

from torch.utils.data import DataLoader

import tensorblame


def record(role):
    with tensorblame.profile(f"{role}.tbt"):
        print(role, os.getpid(), os.getppid(), flush=True)


record("main")
loader = DataLoader(
    [0], num_workers=1, multiprocessing_context="fork", worker_init_fn=lambda _: record("worker")
)
list(loader)
if (child := os.fork()) == 0:
    record("child")
    os._exit(0)
os.waitpid(child, 0)
os.environ.update(RANK="1", WORLD_SIZE="2")
record("rank")
