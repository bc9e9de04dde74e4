"""One job for each launcher. The second rank leaks, and each prints the weight that it trained."""

import os
import sys

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.kept = torch.nn.Linear(64, 512), []

    def forward(self, batch):
        output = self.layer(batch)
        if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
            self.kept.append(output.detach())
        return output.mean()


def batches():
    return iter([torch.ones(512, 64)] * 14)


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in batches():
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
    return model


def result(model):
    return f"{next(model.parameters()).sum().item()}\n"


def by_hand():
    torch.distributed.init_process_group("gloo")
    model = train(torch.nn.parallel.DistributedDataParallel(Model()))
    torch.distributed.destroy_process_group()
    return model


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = train(accelerator.prepare(Model()))
    accelerator.end_training()
    return model


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch, _):
            return self.model(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=1,
        enable_model_summary=False,
        **quiet,
    )
    trainer.fit(module := Module(), batches())
    return module


if __name__ == "__main__":
    os.write(1, result(globals()[sys.argv[1]]()).encode())
    sys.exit(int(sys.argv[2]))
