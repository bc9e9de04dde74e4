"""Prints the holders at the end of a million nested lists, and of a million autograd nodes."""

import json

import torch

import tensorblame


def holder():
    return next(found for found in tensorblame.holders() if found.bytes >= 1 << 22)


lists = [torch.empty(1 << 20)]
for _ in range(1_000_000):
    lists = [lists]
of_lists = holder()
del lists

total = (torch.ones(1, requires_grad=True) * torch.empty(1 << 20)).sum()
for _ in range(1_000_000):
    total = total.neg()
print(json.dumps([vars(of_lists), vars(holder())], default=str))
