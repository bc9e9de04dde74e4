"""Getting called by PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensorblame.extension import core
from tensorblame.live.support import unsupported

_C: Any = torch._C


def install_hooks() -> None:
    if missing := core.hook_torch(vars(_C._ImperativeEngine).get("run_backward")):
        raise unsupported(f"cannot hook {missing}")


def count_optimizer_steps() -> Callable[[], None]:
    """Returns the function that ends the counting."""

    # Hidden from Dynamo as Optimizer hides its own methods, which imports it no earlier.
    @torch._disable_dynamo  # type: ignore[attr-defined]
    def after_step(optimizer: object, args: object, kwargs: object) -> None:
        core.optimizer_step(optimizer)

    return register_optimizer_step_post_hook(after_step).remove
