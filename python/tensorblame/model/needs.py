"""What the program's models and optimizers need at any batch, as read when memory was refused."""

from dataclasses import dataclass, field


@dataclass
class DeviceNeeds:
    """In bytes, whether or not they had been allocated yet."""

    parameters: int = 0
    in_float32: int = 0  # of the parameters
    unmoved: int = 0  # parameters of the same models that are on the CPU
    buffers: int = 0
    gradients: int = 0  # of the parameters that have one or a place in a bucket, or are trained
    unused_gradients: int = 0  # of the others that require one
    buckets: int = 0  # of DDP, unless the gradients are in them
    optimizer_state: int = 0
    optimizer_temporaries: int = 0  # during its step; foreach=False does without them
    to_come: int = 0  # of `gradients` and `optimizer_state`
    optimizers: list[str] = field(default_factory=list)  # their classes
    knows_state: bool = True  # False if an optimizer of an unknown kind has made none yet
    # The largest that have run, each with the size of its parameters.
    models: list[tuple[str, int]] = field(default_factory=list)
    has_untrained_model: bool = False  # one that has run, and is in no optimizer
    has_frozen_model: bool = False  # one that has run, and requires no gradient


@dataclass
class Layers:
    """The children of a ModuleList or Sequential."""

    count: int
    alike: int  # how many, from the first on, have its class and size


@dataclass
class Needs:
    devices: dict[str, DeviceNeeds] = field(default_factory=dict)  # none if their sizes are unknown
    layers: dict[str, Layers] = field(default_factory=dict)  # by the container's path
    is_sharded: bool = False  # by FSDP. The sizes are then those of this rank's shards.
    has_flat_parameters: bool = False  # of FSDP1
