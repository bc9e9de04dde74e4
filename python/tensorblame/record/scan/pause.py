"""What the core tells of a pause: why it came, and how far the recording has come."""

from enum import IntFlag
from typing import NamedTuple

from tensorblame.extension import core


class Reason(IntFlag):
    STEP = 1
    NEW_MODEL = 2
    REFUSAL = 4
    IN_AUTOCAST = 8  # no reason, but a fact about the paused thread


class Progress(NamedTuple):
    recording: bool
    ticks: int  # how often a step has ended; unlike `steps`, it never goes down
    steps: int
    step_kind: int
    time_ns: int
    tensor_bytes: int
    host_bytes: int
    tensor_rise: int  # these two are above the lowest at a step since the watch was set
    host_rise: int
    # The core leaves the rest to a HeapGauge.
    heap_bytes: int = 0  # in use on the host besides tensors
    cpu_tensors: int = 0
    swing: int = 0  # the CPU's temporaries in a step; 0 unless `heap_bytes` is fresh and whole


def progress() -> Progress:
    return Progress(*core.progress())
