"""Checks of the simulator. Each function's own asserts are the test.

Importing torch takes seconds, so most call the libraries directly.
"""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    string_at,
)

from gpusim_oracle import counts, hold_in_other_process, pretend_cupti_version, refuse
from simulated_driver import (
    CUDA_MAJOR,
    MIB,
    OtherTool,
    capture,
    create,
    cuda,
    cupti,
    free_bytes,
    launch,
    runtime,
)

from programs import main

MEM_ALLOC, LAUNCH_KERNEL = 243, 307


def try_malloc(size):
    pointer = c_void_p()
    return runtime.cudaMalloc(byref(pointer), c_size_t(size)), pointer


class CallbackData(Structure):
    _fields_ = (
        ("site", c_int),
        ("function", c_char_p),
        ("params", POINTER(c_uint64)),
        ("result", POINTER(c_int)),
        ("symbol", c_void_p),
        ("context", c_void_p),
    )


def subscribe(function, *driver_ids):
    global callback
    signature = CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(CallbackData))
    callback = signature(lambda _user, _domain, _id, data: function(data.contents))
    handle = c_void_p()
    assert cupti.cuptiSubscribe(byref(handle), callback, None) == 0
    for id_ in driver_ids:
        assert cupti.cuptiEnableCallback(1, handle, 1, id_) == 0
    return handle


def training():
    assert "torch" not in sys.modules
    import torch
    from torch import nn

    values = torch.arange(100_000.0)
    assert torch.equal(values.pin_memory().cuda().to("cuda:1").cpu(), values)

    names = []

    def note_launch(data):
        names.append(string_at(data.symbol))

    subscribe(note_launch, LAUNCH_KERNEL)
    model = nn.DataParallel(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    before = counts(0).launches + counts(1).launches
    model(torch.ones(4, 3, 16, 16)).mean().backward()
    optimizer.step()
    assert len(names) == 2 * (counts(0).launches + counts(1).launches - before)
    assert any(name.startswith(b"_ZN2at6native") for name in names)
    assert counts(1).launches > 0

    before, reserved = counts(1), torch.cuda.memory_reserved(1)
    kept = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda:1")
    assert counts(1).since(before).live_bytes == torch.cuda.memory_reserved(1) - reserved > 0
    try:
        kept.clone()
    except torch.cuda.OutOfMemoryError as error:
        print(error)


def memory_under_torch_profiler():
    import torch

    with torch.profiler.profile():
        values = torch.arange(10.0 * MIB)
        on_device = values.cuda()
    assert torch.equal(on_device.cpu(), values)
    assert counts(0).live_bytes == torch.cuda.memory_reserved() >= 40 * MIB
    del on_device
    torch.cuda.empty_cache()
    assert counts(0).live_bytes == 0


def visible_devices():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1,7,0"
    assert try_malloc(MIB)[0] == 0
    assert (counts(0).live_bytes, counts(1).live_bytes) == (0, MIB)

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    count = c_int()
    assert (runtime.cudaGetDeviceCount(byref(count)), count.value) == (0, 1)
    child = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    assert subprocess.run([sys.executable, "-c", child]).returncode == 100


def three_large_devices():
    count, major, minor, total = c_int(), c_int(), c_int(), c_size_t()
    assert runtime.cudaGetDeviceCount(byref(count)) == runtime.cudaSetDevice(2) == 0
    runtime.cudaDeviceGetAttribute(byref(major), 75, 2)
    runtime.cudaDeviceGetAttribute(byref(minor), 76, 2)
    runtime.cudaMemGetInfo(byref(c_size_t()), byref(total))
    assert (count.value, major.value, minor.value, total.value) == (3, 8, 9, 24 << 30)
    assert (try_malloc(23 << 30)[0], try_malloc(1 << 30)[0], counts(2).live_bytes) == (
        0,
        2,
        23 << 30,
    )


def device_memory_of_records():
    launch()
    before, _tool = free_bytes(), OtherTool()
    launch()
    assert before - free_bytes() == 3 * 3_200_000
    graph = capture(create(cuda.cuStreamCreate, 0), *["kernel"] * 1000)
    for _ in range(301):
        cuda.cuGraphLaunch(graph, None)
    assert before - free_bytes() == 4 * 3_200_000
    os._exit(0)


def callbacks():
    seen = []

    def note(data):
        result = data.result[0] if data.site else None
        seen.append((data.function, data.params[1], result, counts(0).allocations))

    subscribe(note, MEM_ALLOC)

    _, pointer = try_malloc(MIB)
    hold_in_other_process(0, 1000 * MIB)
    try_malloc(100 * MIB)
    assert seen == [
        (b"cuMemAlloc_v2", MIB, None, 0),
        (b"cuMemAlloc_v2", MIB, 0, 1),
        (b"cuMemAlloc_v2", 100 * MIB, None, 1),
        (b"cuMemAlloc_v2", 100 * MIB, 2, 1),
    ], seen
    assert (runtime.cudaFree(pointer), runtime.cudaFree(pointer)) == (0, 1)
    assert counts(0) == (1, 1, 0, 0, 0)


def nvidia_ml_py():
    import pynvml as nvml

    nvml.nvmlInit()
    assert nvml.nvmlSystemGetDriverVersion() in ("525.0", "580.0")
    assert nvml.nvmlSystemGetCudaDriverVersion() // 1000 == CUDA_MAJOR
    uuid = nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(1))
    device = nvml.nvmlDeviceGetHandleByUUID(uuid)
    assert nvml.nvmlDeviceGetComputeRunningProcesses(device) == []
    try_malloc(MIB)
    hold_in_other_process(1, 100 * MIB)
    memory = nvml.nvmlDeviceGetMemoryInfo(device, nvml.nvmlMemory_v2)
    assert (memory.total, memory.reserved, memory.used) == (1032 * MIB, 8 * MIB, 117 * MIB)
    assert nvml.nvmlDeviceGetMemoryInfo(device).used == memory.used + memory.reserved
    for processes in (
        nvml.nvmlDeviceGetComputeRunningProcesses,
        nvml.nvmlDeviceGetComputeRunningProcesses_v2,
    ):
        found = {each.pid: each.usedGpuMemory for each in processes(device)}
        assert found == {5000000: 100 * MIB, os.getpid(): 17 * MIB}, found
    assert nvml.nvmlDeviceGetGraphicsRunningProcesses(device) == []
    refuse("nvmlDeviceGetMemoryInfo", nvml.NVML_ERROR_NO_PERMISSION)
    try:
        sys.exit(nvml.nvmlDeviceGetMemoryInfo(device))
    except nvml.NVMLError_NoPermission:
        nvml.nvmlShutdown()


def refusals():
    handle, second = subscribe(print), c_void_p()
    assert cupti.cuptiSubscribe(byref(second), callback, None) == 39
    assert cupti.cuptiEnableCallback(1, second, 1, MEM_ALLOC) == 1
    assert cupti.cuptiEnableCallback(1, handle, 1, 2000) == 1
    assert cupti.cuptiGetCallbackName(3, 1, byref(c_char_p())) == 1
    assert cupti.cuptiActivityRegisterCallbacks(None, None) == 1
    assert cupti.cuptiActivityFlushAll(0) == 7  # no buffer callbacks yet
    assert (cupti.cuptiUnsubscribe(handle), cupti.cuptiUnsubscribe(handle)) == (0, 1)
    assert runtime.cudaIpcCloseMemHandle(None) == 801


def forked_child():
    try_malloc(1)
    handle = subscribe(print)
    if os.fork() == 0:
        assert try_malloc(1)[0] == 3
        cupti.cuptiUnsubscribe(handle)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGABRT


def autograd_wants_the_gil_at_exit():
    import torch

    class SlowToGo:
        def __del__(self, sleep=time.sleep):
            sleep(0.5)

    def hook(_):
        began.set()
        while True:
            time.sleep(0.001)

    began, weight = threading.Event(), torch.ones(1, device="cuda", requires_grad=True)
    weight.register_hook(hook)
    sys.slow_to_go = SlowToGo()
    threading.Thread(target=weight.sum().backward, daemon=True).start()
    began.wait()


def no_buffer():
    pretend_cupti_version(26)
    _tool = OtherTool(buffer_bytes=0)
    launch()


def flush_in_a_buffer_callback():
    OtherTool._read = lambda *_: cupti.cuptiActivityFlushAll(0)
    tool = OtherTool()
    launch()
    tool.stop()


def symbol_outside_a_launch():
    subscribe(lambda data: string_at(data.symbol), MEM_ALLOC)
    try_malloc(1)


def cuda_call_in_a_callback():
    subscribe(lambda data: try_malloc(1), MEM_ALLOC)
    try_malloc(1)


def host_reads_device_memory():
    string_at(try_malloc(1)[1], 1)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some are meant to crash
    main(globals())
