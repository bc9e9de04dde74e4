"""What is known of the step that failed. A log tells little of it, and a recording most."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tensorblame.model.diagnosis import Stage, StepInput

Framework = Literal["trainer", "lightning", "accelerate"]


@dataclass(frozen=True, kw_only=True)
class Fixed:
    """The bytes that a step needs at any batch, whether or not they had been allocated yet."""

    parameters: int
    in_float32: int = 0  # of the parameters
    buffers: int = 0
    gradients: int = 0
    unused_gradients: int = 0  # no optimizer asks for them, so they may never be made
    buckets: int = 0  # of DDP, unless the gradients are in them
    optimizer_state: int = 0
    workspaces: int = 0
    is_whole: bool = True  # if not, there is more of an unknown size
    to_come: int = 0  # the part that had not been allocated
    optimizer_temporaries: int = 0  # in no sum: they last only for the optimizer's step
    optimizer: str = ""
    can_fuse: bool = True  # whether the optimizer takes fused=True
    models: Sequence[tuple[str, int]] = ()  # that have run, each with the size of its parameters
    has_frozen_model: bool = False

    @property
    def lasting(self) -> int:
        return self.parameters + self.buffers + self.workspaces

    @property
    def least(self) -> int:
        return self.lasting + self.gradients + self.buckets + self.optimizer_state

    @property
    def total(self) -> int:
        return self.least + self.unused_gradients


@dataclass(frozen=True)
class Progress:
    """The last layer that the pass reached, in a container of several."""

    container: str
    index: int
    count: int
    kept_by_each: int = 0  # of the finished layers, if they are alike
    still_to_keep: int = 0  # by the rest of those, beyond the refused request


@dataclass(frozen=True, kw_only=True)
class Step:
    stage: Stage | None = None
    framework: Framework | None = None
    is_evaluation: bool | None = None
    is_serving: bool = False  # in an engine such as vLLM, whose own settings are the remedy
    is_generation: bool = False
    joins_outputs: bool = False  # much of the memory is the predictions that Trainer collects
    has_needless_graph: bool = False  # the model is in eval mode, with autograd on
    is_checkpointed: bool = False
    runs_transformers: bool = False
    is_data_parallel: bool = False
    is_sharded: bool = False  # by FSDP
    has_flat_parameters: bool = False  # of FSDP1, which gc cannot free
    may_follow_a_model: bool = False  # another may have run in this process
    # Only a trace tells the rest.
    number: int | None = None
    fixed: Fixed | None = None
    resident: int = 0  # the parameters and optimizer state that were allocated
    scaling: Mapping[str, int] = field(default_factory=dict)  # by category, largest first
    activations: int = 0
    gathered: int = 0  # the whole parameters that FSDP held or asked for
    is_gathering: bool = False  # the refused request was for those
    unrelated: int = 0  # tensors of neither the model nor the step
    progress: Progress | None = None
    inputs: Sequence[StepInput] = ()
    growth: float = 1  # of what the latest steps allocate over the first, if it rose throughout
    usual_peak: int | None = None
    predicted_peak: int | None = None  # of tensors, had it gone on. It errs on the high side.

    @property
    def has_one_sample(self) -> bool:
        batched = [each.shape for each in self.inputs if len(each.shape) > 1]
        return bool(batched) and all(shape[0] == 1 for shape in batched)

    @property
    def input_growth(self) -> float | None:
        """The size of its inputs over that of the largest before, if there were any."""
        known = [each for each in self.inputs if each.largest_before is not None]
        before = sum(math.prod(each.largest_before or ()) for each in known)
        return sum(math.prod(each.shape) for each in known) / before if before else None

    @property
    def grown_input(self) -> StepInput | None:
        """The one that has gained most, if they are larger than ever before."""
        if (self.input_growth or 0) <= 1 or self.is_generation:  # whose mask grows with each token
            return None
        known = (each for each in self.inputs if each.largest_before is not None)
        return max(
            known, key=lambda one: math.prod(one.shape) - math.prod(one.largest_before or ())
        )
