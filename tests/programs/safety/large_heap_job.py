"""large_heap_job.py SAMPLES LEAK STEPS

It trains beside a large data set, which is a global so that the scan at the end sees it too.
"""

import gc
import logging
import sys

import torch

from programs.jobs import trainer
from programs.safety.large_heaps import SAMPLES

samples, kind, steps = sys.argv[1:]
gc.disable()
if samples == "blocks":
    data = list(torch._foreach_neg([torch.ones(256)] * 150_000))
else:
    data = SAMPLES[samples]()
train, kept = trainer(), []
for step in range(int(steps)):
    train()
    if kind == "in a list":
        kept.append(torch.ones(1 << 18))
    elif kind == "in the samples":
        data[step * 997 + 500]["seen"] = torch.ones(1 << 20)
    elif kind == "in a library":
        logging.root.filters.append(torch.ones(1 << 20))
    elif kind == "in a cycle":
        ring = [torch.ones(1 << 20)]
        ring.append(ring)
    elif kind == "more samples":
        data += torch._foreach_neg([torch.ones(256)] * 2000)
    else:
        assert kind == "none"
