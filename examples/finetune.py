"""Fine-tunes a small language model, and runs out of memory on a card of 1 GiB.

docs/walkthrough.md mends it. The weights and the text are random, so nothing is downloaded.
"""

import argparse

import torch
from torch import nn

WORDS, WIDTH, LENGTH = 4000, 512, 128


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True) for _ in range(3)
        )
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x)


def loss_on(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    logits = model(tokens[:, :-1])
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=64)
    batch_size = parser.parse_args().batch_size
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = LanguageModel().to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    held_out = torch.randint(WORDS, (8, LENGTH + 1), device=device)
    val_losses = []
    for step in range(1, 111):
        tokens = torch.randint(WORDS, (batch_size, LENGTH + 1), device=device)
        loss_on(model, tokens).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 25 == 0:
            val_losses.append(loss_on(model, held_out))
    print(f"best validation loss: {min(val_losses):.3f}")


if __name__ == "__main__":
    main()
