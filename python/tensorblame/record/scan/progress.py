"""How far the recording has come."""

from typing import NamedTuple

from tensorblame.extension import core


class Progress(NamedTuple):
    recording: bool
    ticks: int  # how often a step has ended; unlike `steps`, it never goes down
    steps: int
    step_kind: int
    time_ns: int
    tensor_bytes: int
    host_bytes: int


def progress() -> Progress:
    return Progress(*core.progress())
