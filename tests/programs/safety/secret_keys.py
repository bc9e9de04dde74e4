"""Leaks under keys and attribute names that are the user's data."""

import os
import types

import torch
from torch import nn

import tensorblame
from programs.jobs import trainer

LITERAL = "swordfish"
token, user, card = os.environ["TOKEN"], os.environ["WHO"], int(os.environ["CARD"])
prefix_cache = {os.environ["PROMPT"]: torch.ones(1 << 20)}
sessions = {token: [], "sk-live-7FAKE": [], LITERAL: []}
by_card, history = {card: []}, dict(val_loss=[])  # noqa: C408
profile = types.SimpleNamespace(**{user: []})
also = {token: vars(profile)[user]}
globals()[user] = []


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.adapters = nn.ModuleDict({token: nn.Linear(8, 1 << 12)})
        setattr(self, f"{token}!", [nn.Linear(8, 8)])


train, net = trainer(), Net()
for _ in range(20):
    train()
    net.adapters[token](torch.ones(8))
    for name in sessions:
        sessions[name].append(torch.ones(1 << 16))
    by_card[card].append(torch.ones(2 << 16))
    history["val_loss"].append(torch.ones(4 << 16))
    getattr(profile, user).append(torch.ones(5 << 16))
    globals()[user].append(torch.ones(6 << 16))
print(tensorblame.holders())
