"""The small program that the doctor records. It stands for the user's code."""

import torch

BLOCK_BYTES = 4 << 20
HOLDER = "tensor_for_the_doctor"

tensor_for_the_doctor: list[torch.Tensor] = []


def keep_tensor(device: str) -> None:
    """Allocates one block, and on a GPU launches one kernel."""
    tensor_for_the_doctor.append(torch.ones(BLOCK_BYTES // 4, dtype=torch.float32, device=device))
    if device != "cpu":
        torch.cuda.synchronize(device)


def try_device(device: str) -> None:
    """Leaves no cached block, so that the next tensor reaches the driver."""
    keep_tensor(device)
    tensor_for_the_doctor.clear()
    torch.cuda.empty_cache()
