"""A job whose child leaks for some minutes."""

import os
import time

import torch

import tensorblame

outputs = []


def train():
    model = torch.nn.Linear(256, 256)
    for _ in range(6000):
        outputs.append(model(torch.ones(128, 256)).detach())
        time.sleep(0.02)


with tensorblame.profile("run.tbt"):
    if os.fork() == 0:
        train()
        os._exit(0)
    os.wait()
