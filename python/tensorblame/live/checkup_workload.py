"""The small program that the doctor records. It stands for the user's code."""

from typing import Any

import torch

BLOCK_BYTES = 4 << 20
HOLDER = "tensor_for_the_doctor"

kept: dict[str, Any] = {}


def keep_tensor(device: str) -> None:
    """Allocates one block, and on a GPU launches one kernel."""
    kept[HOLDER] = torch.ones(BLOCK_BYTES // 4, dtype=torch.float32, device=device)
    if device != "cpu":
        torch.cuda.synchronize(device)


def try_device(device: str) -> None:
    """Leaves no cached block, so that the next tensor reaches the driver."""
    keep_tensor(device)
    kept.clear()
    torch.cuda.empty_cache()
