"""Jobs of two ranks, with gloo."""

import os
import subprocess
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import tensorblame
from programs import main


def network():
    return torch.nn.Sequential(torch.nn.Linear(256, 32), torch.nn.Linear(32, 1024))


def train(model, leaks=False):
    outputs = []
    for _ in range(30):
        output = model(torch.ones(256, 256))
        output.sum().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 1e-6 * parameter.grad
        model.zero_grad()
        if leaks:
            outputs.append(output.detach())


def leak_on_rank_1():
    dist.init_process_group("gloo")
    train(DistributedDataParallel(network()), leaks=dist.get_rank() == 1)
    dist.destroy_process_group()


def profile_blocks():
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    dist.init_process_group("gloo")
    rank = dist.get_rank()

    def collectives():
        return dist.group.WORLD._get_sequence_number_for_group()

    def trained():
        torch.manual_seed(0)
        before, model = collectives(), DistributedDataParallel(network())
        train(model)
        return collectives() - before, next(model.parameters()).sum().item()

    plain = trained()
    with tensorblame.profile("ddp/run.tbt"):
        recorded = trained()
    os.write(1, f"{plain[0] > 30 and plain == recorded}\n".encode())

    if os.path.exists("fsdp"):
        model = fully_shard(network(), mesh=init_device_mesh("cpu", (2,)))
        with tensorblame.profile("fsdp/run.tbt"):
            train(model)

    def record(name):
        with tensorblame.profile(f"children/{name}{rank}.tbt"):
            pass

    forked = {"num_workers": 1, "multiprocessing_context": "fork"}
    list(torch.utils.data.DataLoader([0], collate_fn=lambda _: record("loader"), **forked))
    if os.fork() == 0:
        record("fork")
        os._exit(0)
    os.wait()
    command = f"{sys.executable} -m tensorblame run -o children/shell{rank}.tbt -m string; true"
    subprocess.run(command, shell=True)
    dist.destroy_process_group()


def spawned_rank(rank, store):
    with tensorblame.profile("run.tbt"):
        os.chdir("/")
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        train(network(), leaks=rank == 0)
        dist.destroy_process_group()


def spawn():
    torch.multiprocessing.spawn(spawned_rank, (os.path.abspath("store"),), nprocs=2)


if __name__ == "__main__":
    main(globals())
