"""assert_max_peak() on a device."""

import pytest
import torch

from support import MIB
from tensorblame.testing import assert_max_peak


def test_the_budget_is_the_gpus_and_counts_what_was_there():
    weights = torch.ones(4 * MIB, device="cuda")

    def step():
        return torch.ones(16 * MIB), weights * 2

    assert_max_peak(step, "16MiB", steps=1, count_existing=False)
    expected = (torch.cuda.memory_allocated() + 16 * MIB) / MIB
    with pytest.raises(AssertionError, match=rf"cuda:0 peak at {expected:.1f} MiB"):
        assert_max_peak(step, "31MiB", steps=1)
