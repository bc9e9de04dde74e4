"""DDP on one rank with NCCL, wrapped before the recording, as Trainer's callback finds it."""

import contextlib
import os
from pathlib import Path

import torch
import torch.distributed as dist

import tensorblame
from support.failing import SCALE, deep

dist.init_process_group("nccl", f"file://{os.getcwd()}/store", rank=0, world_size=1)
# With this option, it keeps its first buckets.
model = torch.nn.parallel.DistributedDataParallel(deep(8), find_unused_parameters=True)
optimizer = torch.optim.AdamW(model.parameters())
with contextlib.suppress(torch.cuda.OutOfMemoryError), tensorblame.profile() as run:
    for rows in (8, 8, 8, 131072 * SCALE):
        model(torch.ones(rows, 512, device="cuda")).sum().backward()
        optimizer.step()
Path("report.json").write_text(run.report().to_json())
