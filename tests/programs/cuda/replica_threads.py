"""Runs out of memory under DataParallel, whose own operations turn grad mode off for a moment, and
make autograd nodes whatever it is. The argument is the grad mode."""

import sys

import torch
from torch import nn

from support.failing import SCALE, deep

has_grad = sys.argv[1] == "True"
# Without a graph, only the gathered output is too much.
layers = deep(40) if has_grad else nn.Linear(512, 10240).cuda()
with torch.set_grad_enabled(has_grad):
    nn.DataParallel(layers, device_ids=[0, 0])(torch.empty(16384 * SCALE, 512, device="cuda"))
