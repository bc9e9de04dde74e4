"""allocator_job.py NAME PLUG: leaks, replays a graph and runs out of memory under one allocator.

Each part leaves a trace, and test_allocators.py judges the figures that are printed.
"""

import contextlib
import ctypes
import json
import sys

import torch

from tensorblame.model.trace import Pool, Space
from tensorblame.record.recording import Recording
from tensorblame.report import report_on
from tensorblame.session.ownership import Owner, session

MIB = 1 << 20
STEPS, REPLAYS = 12, 20

name, plug = sys.argv[1:]
runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}", ctypes.RTLD_GLOBAL)
try:
    import gpusim_oracle as oracle
except ImportError:
    oracle = None
figures = {}


@contextlib.contextmanager
def recorded(part):
    recording, failure = session.start(Owner.PROFILE, Recording(f"{part}.tbt")), None
    found = figures[part] = {}
    try:
        yield found
        torch.cuda.synchronize()
    except (RuntimeError, MemoryError) as error:
        failure = error
    trace = recorded.trace = recording.stop(failure)
    found.update(json.loads(report_on(trace).to_json()), error=failure and str(failure))


def driver_calls(device, *pools):
    """Allocations, frees and live bytes."""
    spaces = [Space(pool, device) for pool in pools]
    sites = [site for site in recorded.trace.sites if site.space in spaces]
    calls, blocks = sum(s.calls for s in sites), sum(s.live_blocks for s in sites)
    return calls, calls - blocks, sum(s.live_bytes for s in sites)


def set_up():
    functions = {"pluggable": ("take", "give"), "pluggable-arena": ("carve", "put_back")}
    if name in functions:
        allocator = torch.cuda.memory.CUDAPluggableAllocator(plug, *functions[name])
        torch.cuda.memory.change_current_allocator(allocator)
    torch.cuda.init()
    if name == "pluggable-arena":
        ctypes.CDLL(plug).make_arena(ctypes.c_size_t(512 * MIB))


def check_allocator():
    """A setting that came too late would leave the default one."""
    if name in ("default", "expandable", "uncached"):
        kinds = {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()}
        assert kinds == {"default": {False}, "expandable": {True}, "uncached": set()}[name]


def leak():
    with recorded("leak") as found:
        set_up()
        if oracle:
            oracle.hold_in_other_process(0, 100 * MIB)
        devices = [0] if name == "pluggable-arena" else range(min(torch.cuda.device_count(), 2))
        model = torch.nn.DataParallel(torch.nn.Linear(512, 2048).cuda(), device_ids=[*devices])
        optimizer, kept = torch.optim.Adam(model.parameters()), []
        for _ in range(STEPS):
            model(torch.ones(64, 512).pin_memory()).sum().backward()
            optimizer.step()
            kept.append(torch.ones(MIB, device="cuda"))
        torch.empty(50 * MIB, device="cuda")
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        runtime.cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(6 * MIB))
    check_allocator()
    found["used"] = [total - free for free, total in map(torch.cuda.mem_get_info, devices)]
    if oracle:
        found["ours"] = [driver_calls("cpu", Pool.PINNED)]
        found["simulator's"] = [oracle.pinned_counts()[:3]]
        for index in devices:
            launches = driver_calls(f"cuda:{index}", Pool.KERNELS)[0]
            memory = driver_calls(f"cuda:{index}", Pool.DRIVER, Pool.SEGMENTS)
            found["ours"].append([*memory, launches])
            found["simulator's"].append(oracle.counts(index)[:4])


def replay():
    with recorded("graph"):
        source, graph, outputs = torch.ones(MIB, device="cuda"), torch.cuda.CUDAGraph(), []
        source.sin().cos()  # so that no kernel is loaded during the capture
        with torch.cuda.graph(graph):
            result = source.sin().cos()
        for _ in range(REPLAYS):
            graph.replay()
            outputs.append(result.clone())


def fill():
    with recorded("oom") as found:
        room = 400 * MIB if name == "pluggable-arena" else torch.cuda.mem_get_info()[0]
        found["request"], frames = room // 20 // (2 * MIB) * (2 * MIB), []
        for _ in range(100):
            frames.append(torch.empty(found["request"], dtype=torch.uint8, device="cuda"))


leak()
if name in ("default", "expandable", "async"):  # the others cannot allocate during a capture
    replay()
fill()
print(json.dumps(figures))
