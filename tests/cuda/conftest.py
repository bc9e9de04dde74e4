"""These tests need CUDA: a GPU, or `tests/gpusim/run`. Without it they fail."""

import gc

import pytest
import torch


def pytest_sessionstart():
    if not torch.cuda.is_available():
        pytest.exit("tests/cuda needs a GPU, or to be run through tests/gpusim/run", returncode=1)


@pytest.fixture(autouse=True)
def empty_devices():
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture
def two_devices():
    if torch.cuda.device_count() < 2:
        pytest.skip("this machine has one GPU")


@pytest.fixture
def has_nvml():
    """NVML's devices are told by their UUID, which an older PyTorch does not give."""
    return hasattr(torch.cuda.get_device_properties(0), "uuid")


@pytest.fixture
def oracle():
    import gpusim_oracle

    yield gpusim_oracle
    gpusim_oracle.hold_in_other_process(0, 0)
