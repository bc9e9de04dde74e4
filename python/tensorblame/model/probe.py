"""What passes between `tensorblame fit` and a probe: a short run of the user's script."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from tensorblame.model.history import History, Room

# What a probe can change in the script from outside.
Change = Literal["checkpointing", "bf16", "expandable-segments", "fused-optimizer"]
Framework = Literal["trainer", "lightning", "accelerate", ""]
Ending = Literal[
    "stopped",  # after enough steps, or because another rank has ended
    "saving",  # the script was about to save a checkpoint
    "deleting",  # it was about to delete or overwrite a file of the user's
    "finished",  # it ended by itself, well or badly
    "out of memory",
    "too long",  # a step allocates more often than a probe can keep
]

STEPS = 20  # a value fits if so many run
FEWEST_STEPS = 2  # the first lacks the optimizer's state


@dataclass(frozen=True)
class Order:
    changes: tuple[Change, ...] = ()
    cap: int | None = None  # on the allocator's bytes, to stand in for a smaller card


class Role(IntEnum):
    OTHER = 0
    BACKWARD = 1
    OPTIMIZER = 2  # made by one of PyTorch's own


@dataclass(frozen=True)
class Allocations:
    """All of them on one device. `sites` and `roles` have an entry for each block."""

    history: History
    sites: list[int]  # equal in any process for blocks that are made at the same place
    roles: list[Role]
    step_ends: list[int]  # how many blocks had been made by then


@dataclass(frozen=True)
class DeviceRecord:
    name: str
    peak: int  # reserved bytes, or on the host resident ones
    allocations: Allocations | None  # None if the allocator keeps no history
    room: Room | None = None  # as the probe ran; None on the host
    fraction: float = 1  # the script's own
    outside: int = 0  # what this process holds there besides the allocator's memory
    others: int = 0  # what other processes are known to hold there
    settings: str = ""  # the allocator's


@dataclass(frozen=True)
class Repeated:
    """Layers that can be checkpointed, in the user's names."""

    name: str
    has_switch: bool  # a transformers model; or else `name` is a list of blocks


@dataclass
class Script:
    """What the script has shown of itself."""

    framework: Framework = ""
    has_model: bool = False
    trains: bool = False  # it ran a backward pass, or has made an optimizer
    accumulates: bool = False
    has_autocast: bool = False
    has_bf16_weights: bool = False
    supports_bf16: bool = True
    checkpoints: bool = False
    repeated: list[Repeated] = field(default_factory=list)
    optimizer: str = ""  # its class
    can_fuse: bool = False


@dataclass(frozen=True)
class ProcessRecord:
    rank: int
    local_ranks: int  # how many processes of the job run on this machine
    ending: Ending
    steps: int
    inputs: list[tuple[int, ...]]  # the shape of the model's largest input in each step
    script: Script
    devices: list[DeviceRecord]
    torch: str
