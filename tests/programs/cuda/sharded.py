"""One rank of an FSDP job on a device of 1 GiB. PyTorch's fake process group plays the others."""

from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore

import tensorblame
from programs import main

WIDTH = 2048  # a layer has 16 MiB


def build(wrapper, layers, by_layer, frozen, reshards):
    with torch.device("meta"):
        blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH, False), nn.GELU()) for _ in range(layers))
        model = nn.Sequential(*blocks)
    model[:frozen].requires_grad_(False)
    if wrapper == "fsdp2":
        mesh = init_device_mesh("cuda", (dist.get_world_size(),))
        for module in (*model[: layers * by_layer], model):
            fsdp.fully_shard(module, mesh=mesh, reshard_after_forward=reshards)
        return model.to_empty(device="cuda")
    strategies = fsdp.ShardingStrategy
    return fsdp.FullyShardedDataParallel(
        model,
        device_id=0,
        sharding_strategy=strategies.FULL_SHARD if reshards else strategies.SHARD_GRAD_OP,
        auto_wrap_policy=ModuleWrapPolicy([nn.Linear]) if by_layer else None,
        use_orig_params=wrapper == "originals",
    )


def train(model, optimizer, rows):
    optimizer = getattr(torch.optim, optimizer)(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.ones(rows, WIDTH, device="cuda")).sum().backward()
        optimizer.step()


def job(wrapper, layers, ranks=2, rows=4, optimizer="SGD", folds=1, empties=False, **options):
    """Writes the report. Each fold's model is kept."""
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
    options = {"by_layer": True, "frozen": 0, "reshards": True} | options
    models = []
    try:
        with tensorblame.profile("run.tbt") as run:
            for _ in range(folds):
                models.append(build(wrapper, layers, **options))
                train(models[-1], optimizer, rows)
                for weight in models[-1].parameters() if empties else ():
                    weight.grad.untyped_storage().resize_(0)
                    weight.untyped_storage().resize_(0)
    except torch.OutOfMemoryError:
        pass
    Path("report.json").write_text(run.report().to_json())


def with_options(wrapper, layers, options):
    job(wrapper, layers, **options)


if __name__ == "__main__":
    main(globals())
