"""Asks its own trace for a scan, and takes steps until that has come."""

import time

import torch

import tensorblame
from tensorblame.extension import core
from tensorblame.formats.tbt.following import Follower
from tensorblame.record.scan.schedule import NEVER

with tensorblame.profile("run.tbt") as run:
    run.step()
    core.watch(*NEVER)
    follower = Follower("run.tbt")
    print(follower.ask_for_scan())
    while not ((trace := follower.read()) and trace.scans):
        torch.ones(1)
        run.step()
        time.sleep(0.05)
    print([scan.moment for scan in trace.scans])
