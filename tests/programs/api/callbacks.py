"""One job under Trainer and under Lightning, with the callbacks and without."""

import copy
import functools
import json
import pickle
import runpy
import sys
from pathlib import Path

import torch
from torch import nn

import tensorblame
from programs import main
from support.forks import run_each

WIDTH, ROWS = 128, 128
# An epoch's last step has one micro-batch, after which those of a whole step could pass for steps.
ACCUMULATED, BATCHES, EPOCHS, STEPS = 12, 37, 3, 12
LARGE_STEP, LARGE_BATCH = 10, 2 * BATCHES + ACCUMULATED + 3
LARGE_ROWS, EVALUATED_ROWS = 16 * ROWS, 8 * ROWS
SAMPLES = [{"labels": float(number)} for number in range(BATCHES)]


class Net(nn.Module):
    def __init__(self, *, runs_out=False):
        super().__init__()
        torch.manual_seed(0)
        layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()) for _ in range(3))
        self.layers, self.batches, self.runs_out = nn.Sequential(*layers), 0, runs_out

    def forward(self, labels):
        self.batches += self.training
        rows = ROWS if self.training else EVALUATED_ROWS
        if self.training and self.batches == LARGE_BATCH:
            rows = 1 << 42 if self.runs_out else LARGE_ROWS
        return {"loss": self.layers(torch.rand(rows, WIDTH)).mean() + labels.float().mean()}


def save_results(net, **results):
    weights = sum(parameter.sum().item() for parameter in net.parameters())
    Path("results.json").write_text(json.dumps({"weights": weights, **results}))


def without_times(log):
    return {name: value for name, value in log.items() if "time" not in name and "sec" not in name}


def train_with_trainer(callbacks=1, logging_steps=1, **options):
    import transformers

    from tensorblame.callbacks.transformers import MemoryCallback

    arguments = transformers.TrainingArguments(
        "output",
        per_device_train_batch_size=1,
        gradient_accumulation_steps=ACCUMULATED,
        num_train_epochs=EPOCHS,
        logging_steps=logging_steps,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        report_to=["tensorboard"],
        disable_tqdm=True,
        use_cpu=True,
    )
    ours = [MemoryCallback() for _ in range(callbacks)]
    trainer = transformers.Trainer(
        net := Net(**options),
        arguments,
        train_dataset=SAMPLES,
        eval_dataset=SAMPLES[:2],
        callbacks=[transformers.EarlyStoppingCallback(EPOCHS), *ours],
    )
    trainer.train()
    pickle.loads(pickle.dumps(copy.deepcopy(ours)))
    state = json.loads(Path(f"output/checkpoint-{STEPS}/trainer_state.json").read_text())
    save_results(net, state=state | {"log_history": [*map(without_times, state["log_history"])]})


def train_with_lightning(callbacks=1, package="lightning", runs_out=False, **options):
    pl = sys.modules["lightning.pytorch" if package == "lightning" else package]

    class Task(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net(runs_out=runs_out)

        def training_step(self, batch):
            self.log("loss", loss := self.net(**batch)["loss"])
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.net(**batch)["loss"])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    kind = sys.modules[f"tensorblame.callbacks.{package}"].MemoryCallback
    ours = [kind() for _ in range(callbacks)]
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        accumulate_grad_batches=ACCUMULATED,
        callbacks=[pl.callbacks.EarlyStopping("val_loss"), *ours],
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **{"log_every_n_steps": 1, "logger": pl.loggers.TensorBoardLogger("."), **options},
    )
    trainer.fit(task := Task(), *map(torch.utils.data.DataLoader, (SAMPLES, SAMPLES[:2])))
    if trainer.num_devices > 1:  # it only launched them
        return
    for callback in ours:
        del callback.log, callback.log_dict  # Lightning has bound these to the task
    pickle.loads(pickle.dumps(copy.deepcopy(ours)))
    checkpoint = torch.load(trainer.checkpoint_callback.best_model_path, weights_only=False)
    save_results(
        task,
        metrics={name: float(value) for name, value in trainer.callback_metrics.items()},
        logged=sorted(trainer.logged_metrics),
        state=[sorted(checkpoint["callbacks"]), checkpoint["global_step"]],
    )


def profiled(train, **options):
    with tensorblame.profile() as run:
        train(**options)
    Path("report.json").write_text(run.report().to_json())


def under_run(function):
    command = ["run", "-o", "run.tbt", "--json", "report.json", __file__, function.__name__]
    sys.argv[1:] = command
    runpy.run_module("tensorblame", run_name="__main__")


def two_lightning_ranks():
    train_with_lightning(strategy="ddp_fork", devices=2)


def lightning_fails_with_a_faulty_logger():
    from lightning.pytorch.loggers import CSVLogger

    class Faulty(CSVLogger):
        def log_metrics(self, metrics, step):
            if "train/memory_mib/peak" in metrics:
                raise ValueError("no such name")

    train_with_lightning(logger=Faulty("."), runs_out=True)


def all_jobs():
    import torch.utils.tensorboard  # noqa: F401

    import tensorblame.callbacks.lightning
    import tensorblame.callbacks.pytorch_lightning
    import tensorblame.callbacks.transformers  # noqa: F401

    job = functools.partial
    run_each(
        {
            "trainer-bare": job(train_with_trainer, callbacks=0),
            "trainer-profiled": job(profiled, train_with_trainer),
            "trainer-alone": job(train_with_trainer, callbacks=2, logging_steps=7),
            "trainer-fails": job(train_with_trainer, runs_out=True),
            "lightning-bare": job(train_with_lightning, callbacks=0),
            "lightning-profiled": job(profiled, train_with_lightning),
            "lightning-alone": job(
                train_with_lightning, 2, "pytorch_lightning", log_every_n_steps=7
            ),
            "lightning-fails": lightning_fails_with_a_faulty_logger,
            "lightning-ranks": job(under_run, two_lightning_ranks),
        }
    )


if __name__ == "__main__":
    main(globals())
