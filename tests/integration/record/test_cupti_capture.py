"""src/cupti on the simulator. Each program's own asserts are the test."""

import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[2]
HELPERS = TESTS / "support/cupti"

PRELUDE = """
import os, sys, threading, time
from ctypes import *
import gpusim_oracle as sim
from cupti_harness import IN_WINDOW, NO_RECORDS, NO_TOKEN, Harness
from simulated_driver import *

tool = Harness(sys.argv[1])

def start(**options):
    assert runtime.cudaFree(None) == 0
    assert (refusal := tool.start(CUDA_MAJOR, **options)) is None, refusal

def expect(refusal=None, **counts):
    totals = tool.totals()
    assert refusal in totals.refusal.decode() if refusal else not totals.refusal, totals
    for name, count in ({"dropped": 0, "unjoined": 0, "mismatches": 0} | counts).items():
        assert getattr(totals, name) == count, totals

def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    return thread

def resident_bytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
"""


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    build = runpy.run_path(str(HELPERS / "cupti_harness.py"))["build"]
    harness = build(tmp_path_factory.mktemp("harness"))

    def run(program, **environment):
        inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        source = PRELUDE + textwrap.dedent(program)
        result = subprocess.run(
            [TESTS / "gpusim" / "run", sys.executable, "-c", source, harness],
            env=inherited | {"PYTHONPATH": str(HELPERS)} | environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        assert "Traceback" not in result.stderr, result.stderr  # from a thread or a callback

    return run


@pytest.mark.parametrize(
    "setting",
    [
        "pass",
        "sim.pretend_cupti_version(130400, longer_by=24)",
        "cupti.cuptiActivityRegisterTimestampCallback(tool.library.harness_cycle_counter)",
    ],
    ids=["as-built", "longer-records", "replaced-clock"],
)
def test_kernel_records_join_their_launches(simulate, setting):
    simulate(f"""
        {setting}
        start()
        stream = create(cuda.cuStreamCreate, 0)
        graph = capture(stream, "first", "second")
        time.sleep(0.05)
        began = time.monotonic_ns()
        launch("plain")
        runtime.cudaSetDevice(1)
        cuda.cuGraphLaunch(graph, stream)
        cuda.cuGraphLaunch(graph, stream)
        ended = time.monotonic_ns()
        time.sleep(0.05)
        tool.flush()
        expect(kernels=5)

        events = tool.take_events()
        assert [each.name for each in events["launched"]] == [b"plain", *[b"<CUDA graph>"] * 2]
        assert [(ran.token, ran.name, ran.device, ran.stream) for ran in events["ran"]] == [
            (0, b"plain", 0, 7),
            *[(token, name, 1, 8) for token in (1, 2) for name in (b"first", b"second")],
        ]
        for ran in events["ran"]:
            assert began - 1e6 < ran.start_ns < ended + 1e6
            assert abs(ran.end_ns - ran.start_ns - 2000) < 20
        tool.stop()
        expect(kernels=5)
        assert not any(map(sim.activity_is_enabled, (KERNELS, MEMORY, POOLS)))
    """)


@pytest.mark.parametrize("setting", ["pass", "sim.refuse('cuptiActivitySetAttribute', 27)"])
def test_the_window_bounds_the_device_memory_of_a_job_that_replays_graphs(simulate, setting):
    simulate(f"""
        {setting}
        launch()
        before, graph = free_bytes(), capture(create(cuda.cuStreamCreate, 0), *["kernel"] * 3000)
        start(records=IN_WINDOW)
        for step in range(1000):
            cuda.cuGraphLaunch(graph, None)
            tool.steps.value = step // 100
        assert before - free_bytes() == {0 if setting == "pass" else 3 * 3_200_000}
        tool.stop()
        expect(kernels=3000 * tool.timed_launches(0))
        assert (tool.launch_count(), 30 < tool.timed_launches(0) <= 100) == (1000, True)
    """)


def test_the_window_closes_while_threads_launch_but_not_during_a_capture(simulate):
    simulate("""
        start(records=IN_WINDOW)
        stream = create(cuda.cuStreamCreate, 0)
        cuda.cuStreamBeginCapture_v2(stream, 2)
        launch(times=60_000)
        assert sim.activity_is_enabled(KERNELS)
        cuda.cuStreamEndCapture(stream, byref(c_void_p()))
        for steps in (0, 1):
            tool.steps.value = steps
            for thread in [in_thread(lambda: launch(times=20_000)) for _ in range(3)]:
                thread.join()
            assert not sim.activity_is_enabled(KERNELS)
        delivered = tool.totals().kernels
        tool.stop()
        expect(kernels=delivered)
        assert delivered in range(110_000, 112_000)
    """)


def test_launches_are_found_however_many_other_calls_take_ids(simulate):
    simulate("""
        start()
        in_thread(launch).join()
        for _ in range(300):
            launch()
            for _ in range(4000):
                cuda.cuCtxSynchronize()
        tool.stop()
        expect(kernels=301)
    """)


def test_without_kernels_and_restarted_with_them(simulate):
    simulate("""
        start(kernels=False)
        assert "already" in tool.start(CUDA_MAJOR)
        assert not sim.activity_is_enabled(KERNELS)
        launch(), malloc(MIB)
        tool.stop()
        expect(kernels=0, memory=1)
        assert tool.launch_count() == 0

        start()
        launch()
        tool.stop()
        launch()
        expect(kernels=1, memory=0)
        assert tool.launch_count() == 1
    """)


def test_memory_records_check_the_callbacks(simulate):
    simulate("""
        older = malloc(MIB)
        start()
        runtime.cudaFree(older)
        runtime.cudaFreeHost(create(runtime.cudaMallocHost, c_size_t(100)))
        create(runtime.cudaMallocManaged, c_size_t(200), 1)
        create(runtime.cudaMallocPitch, byref(c_size_t()), c_size_t(10), c_size_t(10))
        tool.flush()
        expect(memory=5)

        cuda.cuDevicePrimaryCtxReset_v2(0)
        seen = malloc(MIB)
        tool.flush()
        expect(memory=8)

        sim.mute_callbacks(True)
        runtime.cudaFree(seen)
        malloc(MIB - 1)
        tool.stop()
        expect(memory=10, mismatches=2)
    """)


def test_pool_bytes_follow_the_latest_record(simulate):
    simulate("""
        def take(size):
            return create(runtime.cudaMallocAsync, c_size_t(size), None)
        assert runtime.cudaFree(None) == 0
        take(MIB)
        start()
        assert tool.pool_bytes(0) == 0
        runtime.cudaMemPoolTrimTo(create(runtime.cudaDeviceGetDefaultMemPool, 0), c_size_t(0))
        tool.flush()
        assert tool.pool_bytes(0) == MIB

        block = take(8 * MIB)
        in_thread(lambda: runtime.cudaFreeAsync(block, None)).join()  # its buffer comes first
        pool = create(cuda.cuMemPoolCreate, (c_int * 22)(1, 0, 1, 1))
        create(cuda.cuMemAllocFromPoolAsync, c_size_t(3 * MIB), pool, None)
        tool.flush()
        assert (tool.pool_bytes(0), tool.pool_bytes(1), tool.pool_bytes(-1)) == (MIB, 3 * MIB, 0)
        cuda.cuMemPoolDestroy(pool)
        tool.flush()
        assert (tool.pool_bytes(0), tool.pool_bytes(1)) == (MIB, 0)
        expect(memory=3)
        tool.yield_activity()
        assert tool.pool_bytes(0) == 0
    """)


def test_lost_records_are_counted(simulate):
    simulate("""
        start()
        sim.drop_records(3)
        launch(times=3)
        tool.flush()
        expect(kernels=0, dropped=3)

        sim.withhold_correlation_ids(True)
        launch()
        sim.withhold_correlation_ids(False)
        sim.hold_kernels(True)
        launch()
        tool.flush()
        expect(kernels=0, dropped=3)
        sim.hold_kernels(False)
        tool.flush()
        expect(kernels=2, dropped=3, unjoined=1)
        assert [ran.token for ran in tool.take_events()["ran"]] == [NO_TOKEN, 4]

        sim.hold_kernels(True)
        launch(times=2)
        tool.stop()
        expect(kernels=2, dropped=5, unjoined=1)
    """)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("sim.refuse('cuptiSubscribe', 39)", "another has it"),
        ("sim.refuse('cuptiSubscribe', 12)", "another has it"),
        ("sim.refuse('cuptiSubscribe', 15)", "15 (CUPTI_ERROR_NOT_INITIALIZED)"),
        ("sim.refuse('cuptiSubscribe', 999)", "999 (CUPTI_ERROR_UNKNOWN)"),
        ("sim.refuse('cuptiEnableCallback', 1, only=245)", "cuMemFree_v2"),
    ],
)
def test_refused_subscription_touches_nothing(simulate, fault, reason):
    simulate(f"""
        assert "not initialised" in tool.start(CUDA_MAJOR)
        malloc(1)
        other = OtherTool()
        {fault}
        assert {reason!r} in tool.start(CUDA_MAJOR)
        launch()
        tool.flush(), tool.yield_activity(), tool.stop()
        launch()
        other.stop()
        assert (len(other.records), tool.launch_count()) == (2, 0)

        sim.refuse("cuptiSubscribe", 0), sim.refuse("cuptiEnableCallback", 0)
        start()
    """)


@pytest.mark.parametrize(
    ("fault", "reason", "kernels", "memory"),
    [
        ("sim.pretend_cupti_version(140000)", "neither 12 nor 13", 0, 0),
        ("sim.refuse('cuptiGetTimestamp', 14)", "its time", 0, 0),
        ("sim.refuse('cuptiActivityRegisterCallbacks', 39)", "refused to deliver", 0, 0),
        ("sim.refuse('cuptiActivityEnable', 35)", "no GPU times", 0, 0),
        ("sim.refuse('cuptiActivityEnable', 14, only=KERNELS)", "no GPU times", 0, 1),
        ("sim.refuse('cuptiActivityEnable', 27, only=MEMORY)", "cross-checked", 1, 0),
        ("sim.refuse('cuptiActivityFlushAll', 999)", "hand over", 0, 0),
        ("sim.refuse('cuptiActivityDisable', 999)", None, 1, 1),
        ("sim.refuse('cuptiActivityGetNumDroppedRecords', 14)", None, 1, 1),
        ("sim.refuse('cuptiGetDeviceId', 15)", None, 1, 1),
        ("sim.refuse('cuptiEnableCallback', 1, only=720)", None, 1, 1),
    ],
)
def test_other_refusals_do_not_cost_the_callbacks(simulate, fault, reason, kernels, memory):
    simulate(f"""
        {fault}
        start()
        launch(), malloc(MIB)
        tool.stop()
        launch(), malloc(MIB)
        cupti.cuptiActivityFlushAll(1)
        expect({reason!r}, kernels={kernels}, memory={memory})
        assert [len(each) for each in tool.take_events().values()] == [1, 0, 1, {kernels}]
    """)


def test_fatal_error_in_cupti(simulate):
    simulate("""
        start()
        launch()
        sim.fail_fatally()
        launch()
        tool.stop()
        version = c_uint32()
        cupti.cuptiGetVersion(byref(version))
        if version.value >= 20:
            expect("fatal error", kernels=0)
            assert "fatal error" in tool.start(CUDA_MAJOR)
        assert tool.launch_count() == 1
    """)


def test_yielding_leaves_the_other_tool_its_records(simulate):
    simulate("""
        start()
        launch()
        tool.yield_activity()
        assert not any(map(sim.activity_is_enabled, (KERNELS, MEMORY, POOLS)))
        other = OtherTool()
        launch()
        tool.flush(), tool.stop()
        expect("torch.profiler", kernels=1)

        start(records=NO_RECORDS)
        launch()
        tool.stop()
        expect(kernels=0)
        launch()
        assert other.records == []
        other.stop()
        assert (len(other.records), other.foreign_buffers, tool.launch_count()) == (3, 0, 3)
    """)


def test_buffers_that_change_hands(simulate):
    simulate("""
        start()
        launch()
        other = OtherTool()
        other.stop()
        assert other.foreign_buffers == 1
        tool.stop()
        expect("Some launches have no GPU time", kernels=0)

        other = OtherTool()
        launch()
        start()
        tool.flush()  # hands us the other tool's buffer, which is not ours to read or free
        launch()
        tool.stop()
        expect(kernels=1)
    """)


def test_forked_child_leaves_cupti_alone(simulate):
    simulate("""
        start()
        launch()
        if os.fork() == 0:
            tool.flush(), tool.yield_activity(), tool.stop(), tool.totals(), tool.pool_bytes(0)
            os._exit("forked" not in tool.start(CUDA_MAJOR))
        assert os.wait()[1] == 0
        tool.stop()
        expect(kernels=1)
    """)


def test_memory_stays_bounded_with_no_flush(simulate):
    simulate("""
        start()
        for _ in range(300):
            in_thread(launch).join()
            assert sim.buffers_held() <= 20

        graph = capture(create(cuda.cuStreamCreate, 0), "kernel")
        def replay(times):
            for _ in range(times):
                cuda.cuGraphLaunch(graph, None)
            tool.flush()
        replay(300_000)
        before = resident_bytes()
        replay(900_000)
        assert resident_bytes() - before < 16 * MIB
        tool.stop()
        expect(kernels=1_200_300)
    """)


@pytest.mark.parametrize(("version", "held"), [(130001, 256), (26, 300)])
def test_buffers_are_refused_only_where_that_is_safe(simulate, version, held):
    simulate(f"""
        sim.pretend_cupti_version({version}, longer_by=MIB // 2)  # one record fills a buffer
        start()
        sim.hold_kernels(True)
        launch(times=300)
        assert sim.buffers_held() == {held}
        sim.hold_kernels(False)
        tool.stop()
        expect(kernels={held}, dropped=300 - {held})
    """)


def test_starting_and_stopping_while_threads_work(simulate):
    simulate("""
        def work():
            while not done:
                launch(times=20)
                runtime.cudaFree(malloc(4096))
        def flush():
            while not done:
                tool.flush()
        done = False
        threads = [in_thread(each) for each in (work, work, flush)]
        try:
            for turn in range(30):
                start()
                while not tool.totals().kernels:
                    time.sleep(0.001)
                if turn % 2:
                    tool.yield_activity()
                tool.stop()
                tool.take_events()
                time.sleep(0.002)
                assert not any(tool.take_events().values())
        finally:
            done = True
    """)


@pytest.mark.parametrize(
    "setting",
    [
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    ],
    ids=["cudaMallocAsync", "no-caching"],
)
def test_uncached_tensors_are_seen_at_their_own_addresses(simulate, setting):
    simulate(
        """
        import torch
        torch.cuda.init()
        start()
        tensor = torch.ones(1024, 1024, device="cuda:1")
        address = tensor.data_ptr()
        tool.flush()
        is_pooled = "PYTORCH_CUDA_ALLOC_CONF" in os.environ
        assert tool.pool_bytes(1) == 4 * MIB * is_pooled
        del tensor
        tool.stop()
        events = tool.take_events()
        assert (address, 4 * MIB, 1) in [(e.key, e.bytes, e.device) for e in events["allocated"]]
        assert address in [each.key for each in events["freed"]]
        expect(kernels=1)
        """,
        **setting,
    )


TRAINING = """
import torch
from torch.profiler import ProfilerActivity, profile

model = torch.nn.DataParallel(torch.nn.Linear(8, 8).cuda())

def train():
    before = sim.counts(0).launches + sim.counts(1).launches
    model(torch.ones(4, 8)).sum().backward()
    return sim.counts(0).launches + sim.counts(1).launches - before

def train_under_profiler():
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        launches = train()
    assert any(event.name == "aten::sum" for event in profiler.events())
    return launches
"""


def test_torch_profiler_during_and_after_a_recording(simulate):
    simulate(
        TRAINING
        + textwrap.dedent("""
        start()
        launches = train()
        tool.yield_activity()
        expect("torch.profiler", kernels=launches)
        launches += train_under_profiler()
        tool.stop()
        assert tool.launch_count() == launches

        start()
        launches += train() + train_under_profiler() + train()  # with no warning
        tool.stop()
        assert tool.launch_count() == launches
        train_under_profiler()
        """)
    )


def test_torch_profiler_before_a_recording(simulate):
    simulate(
        TRAINING
        + textwrap.dedent("""
        train_under_profiler()
        refusal = tool.start(CUDA_MAJOR)
        launches = train()
        tool.stop()
        if refusal:  # an older torch.profiler keeps its subscription
            assert "another has it" in refusal
        else:
            expect(kernels=launches)
        train_under_profiler()
        """)
    )
