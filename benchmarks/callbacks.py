"""What the callbacks add to a step of Trainer and of Lightning, both logging to TensorBoard."""

import contextlib
import functools
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import lightning
import torch
import torch.utils.tensorboard
import transformers
from harness import Work, median_added, paired_times, row
from transformers import LlamaConfig, LlamaForCausalLM

from tensorblame.callbacks.lightning import MemoryCallback as LightningCallback
from tensorblame.callbacks.transformers import MemoryCallback as TrainerCallback

BURST = 10  # steps
TOKENS = torch.zeros(8, dtype=torch.long)
SAMPLES: Any = [{"input_ids": TOKENS, "labels": TOKENS}] * 10_000
Train = Callable[[int, Callable[[], None]], None]

has_callback = False


def model() -> torch.nn.Module:
    """Many tensors and little arithmetic, as the cost follows the first."""
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=6, num_attention_heads=2, **sizes))


def with_trainer(logs_every: int, before_step: Callable[[], None]) -> None:
    class Pace(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            before_step()

    arguments = transformers.TrainingArguments(
        ".",
        per_device_train_batch_size=1,
        logging_steps=logs_every,
        save_strategy="no",
        report_to=["tensorboard"],
        disable_tqdm=True,
        use_cpu=True,
    )
    callbacks = [Pace(), *[TrainerCallback()] * has_callback]
    transformers.Trainer(model(), arguments, train_dataset=SAMPLES, callbacks=callbacks).train()


def with_lightning(logs_every: int, before_step: Callable[[], None]) -> None:
    class Task(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model()

        def training_step(self, batch: Any) -> torch.Tensor:
            before_step()
            self.log("loss", loss := self.model(**batch).loss)
            return loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), fused=True)

    lightning.Trainer(
        accelerator="cpu",
        log_every_n_steps=logs_every,
        callbacks=[LightningCallback()] * has_callback,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Task(), torch.utils.data.DataLoader(SAMPLES))


def in_bursts(train: Train, logs_every: int) -> Work:
    """The trainer owns its loop, so it runs on a thread that is let go for a burst at a time."""
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    os.chdir(tempfile.mkdtemp(dir="."))
    may_step, has_stepped = threading.Semaphore(0), threading.Semaphore(0)

    def before_step() -> None:
        has_stepped.release()
        may_step.acquire()

    thread = threading.Thread(target=train, args=(logs_every, before_step))

    def work() -> None:
        if thread.ident is None:
            thread.start()
            has_stepped.acquire()
        may_step.release(BURST)
        for _ in range(BURST):
            if not has_stepped.acquire(timeout=300):
                raise RuntimeError("the trainer has stopped")

    return work


@contextlib.contextmanager
def callback() -> Iterator[None]:
    global has_callback
    has_callback = True  # each mode has a process of its own
    yield


def main() -> None:
    torch.set_num_threads(1)
    harness.stay_on_one_core()
    modes = {"recording": harness.recording, "callback": callback}
    for name, train in (("Trainer", with_trainer), ("Lightning", with_lightning)):
        for every in (BURST, 1):
            prepare = functools.partial(in_bursts, train, every)
            times = paired_times(prepare, modes, sets=3, rounds=5, clock=time.process_time_ns)
            own, whole, noise, bare = (
                ns / BURST / 1e6
                for ns in (
                    median_added(times, "callback", "recording"),
                    median_added(times, "callback"),
                    abs(median_added(times, "bare again")),
                    statistics.median(map(statistics.mean, times["bare"])),
                )
            )
            row(
                f"A step of {name} with the callback, logged every {every}",
                f"{own:+.2f} ms over a recording, {whole:+.2f} ms in all (noise {noise:.2f})",
                f"the bare step takes {bare:.1f} ms",
                "1 ms",
                own < 1,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
