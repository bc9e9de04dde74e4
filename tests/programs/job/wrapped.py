"""One model under DDP and FSDP, on two ranks with gloo that are forked for each wrapper."""

import contextlib
import functools
import gc
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

import tensorblame
from programs import main
from support.forks import run_each

LAYERS, WIDTH, ROWS, STEPS = 4, 256, 8, 12


def wait_for_gloo():
    """Its threads hold the tensors of a collective until some time after that has ended."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # that of a scan may just be ending
            while int(thread.name) != os.getpid() and "\tR (" in (thread / "status").read_text():
                time.sleep(0.01)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH, bias=False)
        self.burst = 0  # bytes that it takes for a moment, which decides where the peak is

    def forward(self, batch):
        if self.burst:
            wait_for_gloo()
            torch.empty(self.burst, dtype=torch.uint8)
        return self.linear(batch).tanh()


def fsdp1(model, **options):
    blocks = ModuleWrapPolicy([Block])
    device = torch.device("cpu")
    return fsdp.FullyShardedDataParallel(
        model, None, auto_wrap_policy=blocks, device_id=device, **options
    )


def fsdp2(model, **options):
    mesh = init_device_mesh("cpu", (2,))
    for module in (*model, model):
        fsdp.fully_shard(module, mesh=mesh, **options)
    return model


def fsdp2_from_meta(model):
    fsdp2(model.to("meta")).to_empty(device="cpu")
    for block in model:
        nn.init.zeros_(block.linear.weight)
    return model


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "ddp-views": functools.partial(DistributedDataParallel, gradient_as_bucket_view=True),
    "fsdp1": fsdp1,
    "fsdp1-late": functools.partial(
        fsdp1, sharding_strategy=fsdp.ShardingStrategy.SHARD_GRAD_OP, use_orig_params=True
    ),
    "fsdp2": fsdp2_from_meta,
    "fsdp2-late": functools.partial(fsdp2, reshard_after_forward=False),
}


def train(model, optimizer, last, bursts):
    """It ends with the gradients in place."""
    for last.burst in bursts:
        optimizer.zero_grad(set_to_none=False)
        model(torch.ones(ROWS, WIDTH)).sum().backward()
        optimizer.step()


@contextlib.contextmanager
def reported(name):
    """Only rank 0 records, which halves the cost."""
    if dist.get_rank():
        yield
        return
    try:
        with tensorblame.profile(f"{name}.tbt") as run:
            yield
    finally:
        Path(f"{name}.json").write_text(run.report().to_json())


def rank(number, name):
    """A healthy run, and then one that runs out of memory. A late recording misses the set-up."""

    def build():
        model = nn.Sequential(*(Block() for _ in range(LAYERS)))
        last, model = model[-1], WRAPPERS[name](model)
        return model, torch.optim.AdamW(model.parameters()), last

    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=number, world_size=2)
    job = build() if name.endswith("late") else None
    with reported("healthy"):
        train(*(job := job or build()), [0] * (STEPS - 1) + [64 << 20])
    if not name.endswith("late"):
        with contextlib.suppress(RuntimeError), reported("failed"):
            train(*job, [1 << 60])
    dist.barrier()


def deleted(uses_originals, empties):
    """Reports on the garbage of a model of one rank."""
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    with reported("deleted"):
        model = nn.Sequential(*(Block() for _ in range(2 * LAYERS)))
        model = fsdp1(model, use_orig_params=uses_originals == "originals")
        train(model, torch.optim.SGD(model.parameters()), Block(), [0])
        tensors = [each for weight in model.parameters() for each in (weight, weight.grad)]
        while tensors and empties == "empties":
            tensors.pop().untyped_storage().resize_(0)
        del model, tensors
        gc.collect()
        model = Block()
        train(model, torch.optim.SGD(model.parameters()), model, [0] * STEPS)


def jobs(*names):
    start = functools.partial(torch.multiprocessing.start_processes, rank, start_method="fork")
    run_each({name: functools.partial(start, (name,), nprocs=2) for name in names})


if __name__ == "__main__":
    main(globals())
