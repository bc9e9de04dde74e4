"""The simulator itself. Other tests trust its counts and its strictness."""

import functools
import signal

import pytest

from support import PROGRAMS, simulated

simulate = functools.partial(simulated, PROGRAMS / "simulator/self_checks.py")


def test_torch_trains_and_runs_out_of_memory():
    result = simulate("training")
    assert "GPU 1 has a total capacity of 1024.00 MiB" in result.stdout
    assert "this process has" in result.stdout  # from NVML
    assert "gpusim:" not in result.stderr


def test_autograd_thread_does_not_abort_a_program_that_is_ending():
    simulate("autograd_wants_the_gil_at_exit")


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators_take_and_return_memory_under_torch_profiler(setting):
    simulate("memory_under_torch_profiler", PYTORCH_CUDA_ALLOC_CONF=setting)


def test_visible_devices_are_read_at_initialisation_and_inherited():
    simulate("visible_devices")


def test_the_number_of_devices_their_size_and_capability_can_be_set():
    simulate(
        "three_large_devices",
        GPUSIM_DEVICES="3",
        GPUSIM_MEMORY_MIB="24576",
        GPUSIM_CAPABILITY="8.9",
    )


def test_kernel_records_take_device_memory_and_more_with_graphs():
    simulate("device_memory_of_records")


def test_callbacks_surround_driver_calls_and_failures_are_not_counted():
    simulate("callbacks")


def test_nvidia_ml_py():
    pytest.importorskip("pynvml")
    simulate("nvidia_ml_py", CUDA_VISIBLE_DEVICES="1")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [("no_buffer", "given no buffer"), ("flush_in_a_buffer_callback", "a flush came from")],
)
def test_misuse_of_activity_buffers_is_fatal(misuse, message):
    assert message in simulate(misuse, status=-signal.SIGABRT).stderr


def test_refusals():
    result = simulate("refusals")
    assert "gpusim: cudaIpcCloseMemHandle is not simulated" in result.stderr


@pytest.mark.parametrize(
    ("misuse", "fatal_signal"),
    [
        ("symbol_outside_a_launch", signal.SIGSEGV),
        ("cuda_call_in_a_callback", signal.SIGABRT),
        ("host_reads_device_memory", signal.SIGSEGV),
    ],
)
def test_misuse_is_fatal(misuse, fatal_signal):
    simulate(misuse, status=-fatal_signal)


def test_forked_child_cannot_use_cuda_or_cupti():
    result = simulate("forked_child")
    assert "a forked child made a CUPTI call" in result.stderr
