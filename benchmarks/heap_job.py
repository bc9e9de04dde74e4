"""`heap_job.py SHAPE OBJECTS (healthy | leaking)` builds a data set, then trains.

It prints the longest time, in seconds, of a step or of building a thousand samples.
"""

import gc
import sys
import time

import torch

STEPS, CHUNK = 60, 1000


def tensors(number: int) -> object:
    return {"ids": torch.ones(16, dtype=torch.long), "label": torch.tensor(number)}


def records(number: int) -> object:
    return {"path": f"images/{number}.jpg", "boxes": [[0.5, 0.5], [0.25, 0.25]]}


# What makes one sample, and how many objects that is.
SHAPES = {"tensors": (tensors, 3), "records": (records, 5)}


def main(shape: str, objects: str, health: str) -> None:
    make, objects_each = SHAPES[shape]
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data, kept, times = [], [], []
    gc.disable()  # its own stalls would hide ours
    for start in range(0, int(objects) // objects_each, CHUNK):
        began = time.perf_counter()
        data += [make(number) for number in range(start, start + CHUNK)]
        times.append(time.perf_counter() - began)
    for _ in range(STEPS):
        began = time.perf_counter()
        optimizer.zero_grad()
        output = model(torch.randn(4096, 64))
        output.sum().backward()
        optimizer.step()
        if health == "leaking":
            kept.append(output.detach())
        times.append(time.perf_counter() - began)
    print(max(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
