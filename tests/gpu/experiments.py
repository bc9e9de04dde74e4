"""experiments.py HARNESS NAME: runs one experiment of questions.py, and prints what it finds.

Each needs a process of its own, because CUPTI and torch.profiler keep state for good.
"""

import ctypes
import os
import re
import resource
import sys
import time
from collections import Counter

import torch
import torch.distributed
from cupti_harness import ALL_RECORDS, NO_RECORDS, NO_TOKEN, Harness
from probe import KERNELS, MEMORY, POOLS, Probe
from torch.profiler import ProfilerActivity, profile

MIB = 1 << 20
UNSETTLED = "cannot be settled here:"
ALLOCATES = re.compile(r"cuMem(Alloc|Create|HostAlloc)")
LAUNCHES = re.compile(r"cu(Graph)?Launch")
OF_INTEREST = re.compile(
    r"cuMem(Alloc|Free|Create|Release|Map|Unmap|Address|PoolTrim)|cu(Graph)?Launch"
    r"|cuStream(Begin|End)Capture|cuGraphAdd"
)

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
torch.cuda.init()
CUDA_MAJOR = int(torch.version.cuda.split(".")[0])
cupti = ctypes.CDLL(f"libcupti.so.{CUDA_MAJOR}")
tool = Harness(sys.argv[1])


def say(text):
    print(text, flush=True)


def cupti_version():
    version = ctypes.c_uint32()
    cupti.cuptiGetVersion(ctypes.byref(version))
    return version.value


def start_probe(*kinds):
    return Probe(tool.library, cupti, CUDA_MAJOR, kinds)


def start_tool(**options):
    if refusal := tool.start(CUDA_MAJOR, **options):
        raise RuntimeError(refusal)


def watch(probe, work):
    torch.cuda.synchronize()
    probe.take()
    work()
    torch.cuda.synchronize()
    return probe.take()


def launch(tensor, times):
    for _ in range(times):
        tensor.add_(1)
    torch.cuda.synchronize()


def matching(counts, pattern):
    return {name: count for name, count in sorted(counts.items()) if pattern.match(name)}


def describe_machine():
    say(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUPTI API {cupti_version()}.")


# 1. Libraries


def segments_taken():
    return torch.cuda.memory_stats()["segment.all.allocated"]


def report_library(probe, name, work):
    before = segments_taken()
    seen = watch(probe, work)
    allocations = sum(matching(seen.calls, ALLOCATES).values()) - (segments_taken() - before)
    launches = matching(seen.calls, LAUNCHES)
    without_id = sum(matching(seen.calls_without_id, OF_INTEREST).values())
    say(
        f"{name}: {allocations} allocation callbacks beyond PyTorch's own, launch callbacks "
        f"{launches or 'none'}; {without_id} had correlation id 0"
    )


def use_nccl(tensor):
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"  # its one rank talks only to itself
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    # With one rank a plain sum is no work, but scaling first takes a kernel.
    torch.distributed.all_reduce(tensor, torch.distributed._make_nccl_premul_sum(2.0))


def libraries():
    # Uninitialised tensors and no bias, so that the launches are the libraries' own.
    matrix = torch.empty(256, 256, device="cuda")
    images, weight = matrix.view(4, 16, 32, 32), torch.empty(16, 16, 3, 3, device="cuda")
    probe = start_probe()
    report_library(probe, "cuBLAS", lambda: matrix @ matrix)
    backend = torch._C._select_conv_backend(
        images, weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    )
    if backend == torch._C._ConvBackend.Cudnn:
        report_library(probe, "cuDNN", lambda: torch.nn.functional.conv2d(images, weight))
    else:
        say(f"cuDNN {UNSETTLED} torch does not use it for a convolution")
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        report_library(probe, "NCCL with one rank", lambda: use_nccl(matrix))
        torch.distributed.destroy_process_group()
    else:
        say(f"NCCL {UNSETTLED} this torch is built without it")
    say(f"NCCL between GPUs {UNSETTLED} the experiment uses one GPU")


# 2. torch.profiler


def profiled_kernels(tensor):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        launch(tensor, 10)
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profiler.events())


def profiler_during_recording():
    tensor = torch.ones(8, device="cuda")
    start_tool()
    launch(tensor, 10)
    tool.flush()
    before = tool.totals().kernels
    theirs = profiled_kernels(tensor)
    launch(tensor, 10)
    tool.stop()
    say(f"Started unannounced while we record, torch.profiler got {theirs} of 10 kernels.")
    say(
        f"We got {tool.launch_count()} of 30 launch callbacks, {before} of 10 records before it, "
        f"and {tool.totals().kernels - before} of 20 from its start on."
    )
    say(f"After we unsubscribed, it got {profiled_kernels(tensor)} of 10.")
    if not theirs and tool.totals().kernels == 30:
        say(f"Newer Kineto {UNSETTLED} this torch left our records alone, as the older one does")


def profiler_after_recording():
    tensor = torch.ones(8, device="cuda")
    start_tool()
    launch(tensor, 10)
    tool.stop()
    say(f"First started after we unsubscribed, it got {profiled_kernels(tensor)} of 10 kernels.")
    if refusal := tool.start(CUDA_MAJOR):
        say(f"We could not start after it: {refusal}")
        return
    launch(tensor, 10)
    tool.stop()
    say(f"Started again after it, we got {tool.totals().kernels} of 10 records.")


# 3. Allocators and graphs


def report_memory(name, seen):
    operations = Counter(record.u32(4) for record in seen.of_kind(MEMORY))
    sizes = sorted({record.u64(24) for record in seen.of_kind(MEMORY)})
    say(
        f"{name}: callbacks {matching(seen.calls, OF_INTEREST)}; MEMORY2 gave {operations[1]} "
        f"allocations and {operations[2]} releases, of sizes {sizes}; {len(seen.of_kind(POOLS))} "
        f"pool records; {len(seen.of_kind(KERNELS))} kernel records"
    )


def allocator():
    def take_and_return():
        torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def capture():
        with torch.cuda.graph(graph):
            outputs.append(source + 1)

    setting = os.environ["PYTORCH_CUDA_ALLOC_CONF"]
    source, graph, outputs = torch.ones(4 * MIB, device="cuda"), torch.cuda.CUDAGraph(), []
    launch(source, 1)
    probe = start_probe(KERNELS, MEMORY, POOLS)
    report_memory(f"{setting}, 64 MiB taken and returned", watch(probe, take_and_return))
    report_memory(f"{setting}, graph capture", watch(probe, capture))
    report_memory(f"{setting}, graph replay", watch(probe, graph.replay))


# 4. Cost and restart


def microseconds_a_launch(tensor, launches=10_000):
    def once():
        began = time.perf_counter()
        launch(tensor, launches)
        tool.flush()
        return (time.perf_counter() - began) / launches * 1e6

    return min(once() for _ in range(5))


def cost_and_restart():
    tensor = torch.ones(8, device="cuda")
    costs = {"before CUPTI": microseconds_a_launch(tensor)}
    for name, records in (("callbacks", NO_RECORDS), ("callbacks and activity", ALL_RECORDS)):
        free = torch.cuda.mem_get_info()[0]
        start_tool(records=records)
        costs[name] = microseconds_a_launch(tensor)
        say(f"With {name}, CUPTI took {free - torch.cuda.mem_get_info()[0]:,} bytes of the device.")
        tool.stop()
    costs["after stopping"] = microseconds_a_launch(tensor)
    figures = ", ".join(f"{name} {cost:.2f}" for name, cost in costs.items())
    say(f"Microseconds for a tiny add_, without Python stacks, best of 5: {figures}.")
    say(f"Totals of that run with activity, for 50000 launches: {tool.totals()}")
    for restart in (1, 2):
        tool.take_events()
        start_tool()
        launch(tensor, 100)
        tool.stop()
        ran = tool.take_events()["ran"]
        joined = sum(kernel.token != NO_TOKEN for kernel in ran)
        say(f"Restart {restart}: {len(ran)} of 100 records, {joined} joined to their launch.")


# 5. Offsets


def kernel_offsets():
    def now():
        ticks = ctypes.c_uint64()
        cupti.cuptiGetTimestamp(ctypes.byref(ticks))
        return ticks.value

    tensor, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    launch(tensor, 1)
    probe = start_probe(KERNELS)
    with torch.cuda.graph(graph):
        tensor.add_(1)
    began = now()
    first, second = watch(probe, lambda: launch(tensor, 2)).of_kind(KERNELS)
    ended, slack = now(), 10_000_000
    replayed = watch(probe, graph.replay).of_kind(KERNELS)
    fields = {
        "start and end": began - slack < first.u64(16) < first.u64(24) < ended + slack,
        "deviceId": first.u32(40) == torch.cuda.current_device(),
        "streamId": first.u32(48) == second.u32(48) != 0,
        "correlationId": 0 < abs(second.u32(92) - first.u32(92)) < 1000,
        "name": b"elementwise" in ctypes.string_at(first.u64(104)),
        "graphId": first.u32(156) == 0 and any(record.u32(156) for record in replayed),
    }
    wrong = [name for name, holds in fields.items() if not holds]
    verdict = f"are WRONG for {', '.join(wrong)}" if wrong else f"hold for {', '.join(fields)}"
    say(f"In CUPTI API {cupti_version()} a record has {first.size} bytes. The offsets {verdict}.")
    for minor in (3, 4):
        if cupti_version() // 100 != 1300 + minor:
            say(f"13.{minor} {UNSETTLED} this torch loads another CUPTI")


globals()[sys.argv[2]]()
