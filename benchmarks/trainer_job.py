"""trainer_job.py STEPS: a healthy fine-tune with two workers. It prints the seconds of a step."""

import sys
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

VOCABULARY, LENGTH = 4000, 128


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 50_000

    def __getitem__(self, index):
        tokens = torch.randint(VOCABULARY, (LENGTH,))
        return {"input_ids": tokens, "labels": tokens}


if __name__ == "__main__":
    steps = int(sys.argv[1])
    config = GPT2Config(vocab_size=VOCABULARY, n_positions=LENGTH, n_embd=128, n_layer=4, n_head=4)
    arguments = TrainingArguments(
        output_dir="trained",
        per_device_train_batch_size=8,
        max_steps=steps,
        dataloader_num_workers=2,
        logging_steps=20,
        save_strategy="no",
        report_to="none",
    )
    trainer = Trainer(model=GPT2LMHeadModel(config), args=arguments, train_dataset=Texts())
    start = time.perf_counter()
    trainer.train()
    print((time.perf_counter() - start) / steps)
