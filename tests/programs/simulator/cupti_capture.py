"""Drives src/cupti on the simulator. Each function's own asserts are the test.

HARNESS is the path of the library that cupti_harness.build() makes.
"""

import os
import threading
import time
from ctypes import byref, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

import gpusim_oracle as sim
from cupti_harness import IN_WINDOW, NO_RECORDS, NO_TOKEN, Harness
from simulated_driver import (
    CUDA_MAJOR,
    KERNELS,
    MEMORY,
    MIB,
    POOLS,
    OtherTool,
    capture,
    create,
    cuda,
    cupti,
    free_bytes,
    launch,
    malloc,
    runtime,
)

from programs import main

tool = Harness(os.environ["HARNESS"])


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
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cause(fault):
    """`fault` is the name of one of the simulator's functions, and then its arguments."""
    getattr(sim, fault[0])(*fault[1:])


def kernel_records(setting):
    if setting == "longer-records":
        sim.pretend_cupti_version(130400, longer_by=24)
    if setting == "replaced-clock":
        cupti.cuptiActivityRegisterTimestampCallback(tool.library.harness_cycle_counter)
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


def window_over_graph_replays(refuses_attributes):
    if refuses_attributes:
        sim.refuse("cuptiActivitySetAttribute", 27)
    launch()
    before, graph = free_bytes(), capture(create(cuda.cuStreamCreate, 0), *["kernel"] * 3000)
    start(records=IN_WINDOW)
    for step in range(1000):
        cuda.cuGraphLaunch(graph, None)
        tool.steps.value = step // 100
    assert before - free_bytes() == (3 * 3_200_000 if refuses_attributes else 0)
    tool.stop()
    expect(kernels=3000 * tool.timed_launches(0))
    assert (tool.launch_count(), 30 < tool.timed_launches(0) <= 100) == (1000, True)


def window_closing():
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


def launches_among_other_calls():
    start()
    in_thread(launch).join()
    for _ in range(300):
        launch()
        for _ in range(4000):
            cuda.cuCtxSynchronize()
    tool.stop()
    expect(kernels=301)


def restart_with_kernels():
    start(kernels=False)
    assert "already" in tool.start(CUDA_MAJOR)
    assert not sim.activity_is_enabled(KERNELS)
    launch()
    malloc(MIB)
    tool.stop()
    expect(kernels=0, memory=1)
    assert tool.launch_count() == 0

    start()
    launch()
    tool.stop()
    launch()
    expect(kernels=1, memory=0)
    assert tool.launch_count() == 1


def memory_records():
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


def pool_bytes():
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


def lost_records():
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


def refused_subscription(fault, reason):
    assert "not initialised" in tool.start(CUDA_MAJOR)
    malloc(1)
    other = OtherTool()
    cause(fault)
    assert reason in tool.start(CUDA_MAJOR)
    launch()
    tool.flush()
    tool.yield_activity()
    tool.stop()
    launch()
    other.stop()
    assert (len(other.records), tool.launch_count()) == (2, 0)

    sim.refuse("cuptiSubscribe", 0)
    sim.refuse("cuptiEnableCallback", 0)
    start()


def other_refusal(fault, reason, kernels, memory):
    cause(fault)
    start()
    launch()
    malloc(MIB)
    tool.stop()
    launch()
    malloc(MIB)
    cupti.cuptiActivityFlushAll(1)
    expect(reason, kernels=kernels, memory=memory)
    assert [len(each) for each in tool.take_events().values()] == [1, 0, 1, kernels]


def fatal_error():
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


def yielding():
    start()
    launch()
    tool.yield_activity()
    assert not any(map(sim.activity_is_enabled, (KERNELS, MEMORY, POOLS)))
    other = OtherTool()
    launch()
    tool.flush()
    tool.stop()
    expect("torch.profiler", kernels=1)

    start(records=NO_RECORDS)
    launch()
    tool.stop()
    expect(kernels=0)
    launch()
    assert other.records == []
    other.stop()
    assert (len(other.records), other.foreign_buffers, tool.launch_count()) == (3, 0, 3)


def buffers_that_change_hands():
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


def forked_child():
    start()
    launch()
    if os.fork() == 0:
        tool.flush()
        tool.yield_activity()
        tool.stop()
        tool.totals()
        tool.pool_bytes(0)
        os._exit("forked" not in tool.start(CUDA_MAJOR))
    assert os.wait()[1] == 0
    tool.stop()
    expect(kernels=1)


def no_flush():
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


def held_buffers(version, held):
    sim.pretend_cupti_version(version, longer_by=MIB // 2)  # one record fills a buffer
    start()
    sim.hold_kernels(True)
    launch(times=300)
    assert sim.buffers_held() == held
    sim.hold_kernels(False)
    tool.stop()
    expect(kernels=held, dropped=300 - held)


def restarts_while_threads_work():
    def work():
        while not done:
            launch(times=20)
            runtime.cudaFree(malloc(4096))

    def flush():
        while not done:
            tool.flush()

    done = False
    for each in (work, work, flush):
        in_thread(each)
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


def uncached_tensor():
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


class Training:
    """Each method does one step, and returns the number of its launches."""

    def __init__(self):
        import torch  # which takes seconds, so that the other programs do without

        self.torch, self.model = torch, torch.nn.DataParallel(torch.nn.Linear(8, 8).cuda())

    def plain(self):
        before = sim.counts(0).launches + sim.counts(1).launches
        self.model(self.torch.ones(4, 8)).sum().backward()
        return sim.counts(0).launches + sim.counts(1).launches - before

    def profiled(self):
        from torch.profiler import ProfilerActivity, profile

        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
            launches = self.plain()
        assert any(event.name == "aten::sum" for event in profiler.events())
        return launches


def profiler_during_and_after():
    training = Training()
    start()
    launches = training.plain()
    tool.yield_activity()
    expect("torch.profiler", kernels=launches)
    launches += training.profiled()
    tool.stop()
    assert tool.launch_count() == launches

    start()
    launches += training.plain() + training.profiled() + training.plain()  # with no warning
    tool.stop()
    assert tool.launch_count() == launches
    training.profiled()


def profiler_before():
    training = Training()
    training.profiled()
    refusal = tool.start(CUDA_MAJOR)
    launches = training.plain()
    tool.stop()
    if refusal:  # an older torch.profiler keeps its subscription
        assert "another has it" in refusal
    else:
        expect(kernels=launches)
    training.profiled()


if __name__ == "__main__":
    main(globals())
