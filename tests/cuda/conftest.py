"""These tests need CUDA: a GPU, or `tests/gpusim/run`. Without it they fail."""

import functools
import gc
import importlib.util
import warnings

import pytest
import torch

IS_SIMULATED = importlib.util.find_spec("gpusim_oracle") is not None


def pytest_sessionstart():
    if not torch.cuda.is_available():
        pytest.exit("tests/cuda needs a GPU, or to be run through tests/gpusim/run", returncode=1)


# Its snapshots do not mark optimizer steps, so passes through a loop are counted.
WRONG_ON_PYTORCH_2_4 = {
    "test_a_leak_agrees_with_the_recording_of_the_same_run": "a snapshot's leak is a step short",
    "test_a_ring_buffer_that_has_wrapped": "a snapshot's leak is a step short",
    "test_a_loop_without_an_optimizer[True]": "a snapshot's three training steps are not counted",
}


def pytest_runtest_setup(item):
    if IS_SIMULATED and item.get_closest_marker("hardware"):
        pytest.skip("needs a real GPU: cuDNN, Triton and shared devices are not simulated")
    if not IS_SIMULATED and item.get_closest_marker("simulator"):
        pytest.skip("needs the simulator's counts, size or faults")


@pytest.hookimpl(tryfirst=True)  # before -m picks
def pytest_collection_modifyitems(items):
    for item in items:
        if "two_devices" in item.fixturenames:
            item.add_marker(pytest.mark.two_devices)
    if torch.__version__.startswith("2.4."):
        for item in items:
            if reason := WRONG_ON_PYTORCH_2_4.get(item.name):
                item.add_marker(
                    pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
                )


@pytest.fixture(autouse=True)
def empty_devices(request):
    """Each test begins with only cuBLAS's workspaces for its own thread and autograd's. One that is
    made later may take part of a large cached segment, which then cannot be given back."""
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    for index in range(torch.cuda.device_count() if "two_devices" in request.fixturenames else 1):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Attempting to run cuBLAS")
            weight = torch.empty(8, 8, device=index, requires_grad=True)
            torch.addmm(weight[0], weight, weight).sum().backward()
        del weight
    torch.cuda.empty_cache()


@pytest.fixture
def keep_traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def two_devices():
    if torch.cuda.device_count() < 2:
        pytest.skip("this machine has one GPU")


@pytest.fixture
def has_nvml():
    """NVML's devices are told by their UUID, which an older PyTorch does not give."""
    return hasattr(torch.cuda.get_device_properties(0), "uuid")


@pytest.fixture
def needs_nvml(has_nvml):
    if not has_nvml:
        pytest.skip("this PyTorch gives no UUID to find a device by")


@pytest.fixture
def allocator_settings():
    """A function that takes settings, and those that undo them after the test."""
    change = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    change, undo = change or torch.cuda.memory._set_allocator_settings, []
    yield lambda settings, defaults: (undo.append(defaults), change(settings))
    for defaults in undo:
        change(defaults)


@pytest.fixture
def oracle():
    import gpusim_oracle

    yield gpusim_oracle
    gpusim_oracle.hold_in_other_process(0, 0)
    gpusim_oracle.show_host_process_ids(False)


@pytest.fixture
def uncapped(launch):
    """Launches a script of programs/fit on one device."""
    return functools.partial(launch, CUDA_VISIBLE_DEVICES=0)


@pytest.fixture
def capped(uncapped):
    return functools.partial(uncapped, LIMIT_MIB=300)
