"""Trains a small image classifier, and leaks memory through one innocent line.

Run it with `tensorblame run examples/leaky_training.py`. Add `--fixed` to see a healthy report.
"""

import argparse
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()
        )
        self.head = nn.Linear(32, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images).mean(dim=(2, 3)))


class Trainer:
    def __init__(self, device: str, fixed: bool) -> None:
        self.device, self.fixed = device, fixed
        self.model = Classifier().to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.history: dict[str, list[object]] = defaultdict(list)

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.model(images.to(self.device))
        return F.cross_entropy(logits, labels.to(self.device))

    def fit(self, batches: DataLoader, held_out: tuple[torch.Tensor, ...]) -> None:
        for images, labels in batches:
            self.optimizer.zero_grad()
            self.loss(images, labels).backward()
            self.optimizer.step()
            loss = self.loss(*held_out)
            val_loss = loss.item() if self.fixed else loss
            self.history["val_loss"].append(val_loss)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = TensorDataset(torch.randn(1920, 3, 32, 32), torch.randint(10, (1920,)))
    trainer = Trainer(device, parser.parse_args().fixed)
    trainer.fit(DataLoader(data, batch_size=32, shuffle=True), held_out=data[:128])
    print(f"trained for {len(trainer.history['val_loss'])} steps on {device}")


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
