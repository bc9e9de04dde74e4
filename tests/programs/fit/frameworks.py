"""Scripts for `tensorblame fit` whose loop is a framework's. They take their batch from KNOB."""

import os

import torch

from programs import main
from programs.fit.scripts import KNOB, STEPS, Transformer, card

SAMPLES = [torch.zeros(96, dtype=torch.long)] * 100_000
OPTIONS = eval(f"dict({os.environ.get('OPTIONS', '')})")


def trainer():
    import transformers

    card()
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=128,
        intermediate_size=344,
        num_hidden_layers=3,
        num_attention_heads=4,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    arguments = transformers.TrainingArguments(
        "output",
        per_device_train_batch_size=KNOB,
        gradient_accumulation_steps=2,
        max_steps=STEPS or 10**6,
        save_steps=8,
        save_total_limit=1,
        save_strategy="no" if STEPS else "steps",
        report_to=[],
        dataloader_pin_memory=False,
        **OPTIONS,
    )
    data = [{"input_ids": sample, "labels": sample} for sample in SAMPLES]
    transformers.Trainer(model, arguments, train_dataset=data).train()


def lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Transformer()

        def training_step(self, batch):
            return self.net(batch).mean()

        def validation_step(self, batch):
            self.net(batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    card()
    task, loader = Task(), torch.utils.data.DataLoader(SAMPLES, KNOB)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    logger = lightning.pytorch.loggers.CSVLogger(".")  # the default, unless TensorBoard is there
    trainer = lightning.Trainer(devices=1, max_steps=STEPS or 10**6, logger=logger, **quiet)
    trainer.fit(task, loader, loader)


if __name__ == "__main__":
    main(globals())
