"""src/cupti on the simulator. The asserts are in programs/simulator/cupti_capture.py."""

import pytest

from support import PROGRAMS, simulated
from support.cupti import cupti_harness

KERNELS, MEMORY = 10, 49  # CUPTI's kinds of activity


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    harness = str(cupti_harness.build(tmp_path_factory.mktemp("harness")))

    def run(*arguments, **variables):
        program = PROGRAMS / "simulator/cupti_capture.py"
        done = simulated(program, *arguments, HARNESS=harness, **variables)
        assert "Traceback" not in done.stderr, done.stderr  # from a thread or a callback

    return run


@pytest.mark.parametrize(
    "setting",
    ["as-built", "longer-records", "replaced-clock"],
)
def test_kernel_records_join_their_launches(simulate, setting):
    simulate("kernel_records", setting)


@pytest.mark.parametrize("refuses_attributes", [False, True])
def test_the_window_bounds_the_device_memory_of_a_job_that_replays_graphs(
    simulate, refuses_attributes
):
    simulate("window_over_graph_replays", refuses_attributes)


def test_the_window_closes_while_threads_launch_but_not_during_a_capture(simulate):
    simulate("window_closing")


def test_launches_are_found_however_many_other_calls_take_ids(simulate):
    simulate("launches_among_other_calls")


def test_without_kernels_and_restarted_with_them(simulate):
    simulate("restart_with_kernels")


def test_memory_records_check_the_callbacks(simulate):
    simulate("memory_records")


def test_pool_bytes_follow_the_latest_record(simulate):
    simulate("pool_bytes")


def test_lost_records_are_counted(simulate):
    simulate("lost_records")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (("refuse", "cuptiSubscribe", 39), "another has it"),
        (("refuse", "cuptiSubscribe", 12), "another has it"),
        (("refuse", "cuptiSubscribe", 15), "15 (CUPTI_ERROR_NOT_INITIALIZED)"),
        (("refuse", "cuptiSubscribe", 999), "999 (CUPTI_ERROR_UNKNOWN)"),
        (("refuse", "cuptiEnableCallback", 1, 245), "cuMemFree_v2"),
    ],
)
def test_refused_subscription_touches_nothing(simulate, fault, reason):
    simulate("refused_subscription", fault, reason)


@pytest.mark.parametrize(
    ("fault", "reason", "kernels", "memory"),
    [
        (("pretend_cupti_version", 140000), "neither 12 nor 13", 0, 0),
        (("refuse", "cuptiGetTimestamp", 14), "its time", 0, 0),
        (("refuse", "cuptiActivityRegisterCallbacks", 39), "refused to deliver", 0, 0),
        (("refuse", "cuptiActivityEnable", 35), "no GPU times", 0, 0),
        (("refuse", "cuptiActivityEnable", 14, KERNELS), "no GPU times", 0, 1),
        (("refuse", "cuptiActivityEnable", 27, MEMORY), "cross-checked", 1, 0),
        (("refuse", "cuptiActivityFlushAll", 999), "hand over", 0, 0),
        (("refuse", "cuptiActivityDisable", 999), None, 1, 1),
        (("refuse", "cuptiActivityGetNumDroppedRecords", 14), None, 1, 1),
        (("refuse", "cuptiGetDeviceId", 15), None, 1, 1),
        (("refuse", "cuptiEnableCallback", 1, 720), None, 1, 1),
    ],
)
def test_other_refusals_do_not_cost_the_callbacks(simulate, fault, reason, kernels, memory):
    simulate("other_refusal", fault, reason, kernels, memory)


def test_fatal_error_in_cupti(simulate):
    simulate("fatal_error")


def test_yielding_leaves_the_other_tool_its_records(simulate):
    simulate("yielding")


def test_buffers_that_change_hands(simulate):
    simulate("buffers_that_change_hands")


def test_forked_child_leaves_cupti_alone(simulate):
    simulate("forked_child")


def test_memory_stays_bounded_with_no_flush(simulate):
    simulate("no_flush")


@pytest.mark.parametrize(("version", "held"), [(130001, 256), (26, 300)])
def test_buffers_are_refused_only_where_that_is_safe(simulate, version, held):
    simulate("held_buffers", version, held)


def test_starting_and_stopping_while_threads_work(simulate):
    simulate("restarts_while_threads_work")


@pytest.mark.parametrize(
    "setting",
    [
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    ],
    ids=["cudaMallocAsync", "no-caching"],
)
def test_uncached_tensors_are_seen_at_their_own_addresses(simulate, setting):
    simulate("uncached_tensor", **setting)


def test_torch_profiler_during_and_after_a_recording(simulate):
    simulate("profiler_during_and_after")


def test_torch_profiler_before_a_recording(simulate):
    simulate("profiler_before")
