"""The simulator itself. Other tests trust its counts and its strictness."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "gpusim" / "run"

# Importing torch takes seconds, so most programs below call the libraries directly.
DRIVER = """
import os
from ctypes import *
from gpusim_oracle import counts, hold_in_other_process

MIB = 1 << 20
cuda = CDLL("libcuda.so.1")
for major in (13, 12):
    try:
        cupti = CDLL(f"libcupti.so.{major}", mode=os.RTLD_NOLOAD)
        runtime = CDLL(f"libcudart.so.{major}", mode=os.RTLD_NOLOAD)
        break
    except OSError:
        pass

def malloc(size):
    pointer = c_void_p()
    return runtime.cudaMalloc(byref(pointer), c_size_t(size)), pointer

class CallbackData(Structure):
    _fields_ = [("site", c_int), ("function", c_char_p), ("params", POINTER(c_uint64)),
                ("result", POINTER(c_int)), ("symbol", c_void_p), ("context", c_void_p)]

def subscribe(function, *driver_ids):
    global callback
    signature = CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(CallbackData))
    callback = signature(lambda _user, _domain, _id, data: function(data.contents))
    handle = c_void_p()
    assert cupti.cuptiSubscribe(byref(handle), callback, None) == 0
    for id in driver_ids:
        assert cupti.cuptiEnableCallback(1, handle, 1, id) == 0
    return handle

MEM_ALLOC, LAUNCH_KERNEL = 243, 307
"""


def simulate(program, status=0, **environment):
    """Run the program after DRIVER. Its own asserts are the test."""
    inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    result = subprocess.run(
        [RUN, sys.executable, "-c", DRIVER + textwrap.dedent(program)],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == status, result.stderr
    return result


def test_torch_trains_and_runs_out_of_memory():
    result = simulate("""
        import sys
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
    """)
    assert "GPU 1 has a total capacity of 1024.00 MiB" in result.stdout
    assert "this process has" in result.stdout  # from NVML
    assert "gpusim:" not in result.stderr


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators_take_and_return_memory_under_torch_profiler(setting):
    simulate(
        """
        import torch

        with torch.profiler.profile():
            values = torch.arange(10.0 * MIB)
            on_device = values.cuda()
        assert torch.equal(on_device.cpu(), values)
        assert counts(0).live_bytes == torch.cuda.memory_reserved() >= 40 * MIB
        del on_device
        torch.cuda.empty_cache()
        assert counts(0).live_bytes == 0
        """,
        PYTORCH_CUDA_ALLOC_CONF=setting,
    )


def test_visible_devices_are_read_at_initialisation_and_inherited():
    simulate("""
        import subprocess, sys
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,7,0"
        assert malloc(MIB)[0] == 0
        assert (counts(0).live_bytes, counts(1).live_bytes) == (0, MIB)

        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        count = c_int()
        assert (runtime.cudaGetDeviceCount(byref(count)), count.value) == (0, 1)
        child = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
        assert subprocess.run([sys.executable, "-c", child]).returncode == 100
    """)


def test_the_number_of_devices_their_size_and_capability_can_be_set():
    simulate(
        """
        count, major, minor, total = c_int(), c_int(), c_int(), c_size_t()
        assert runtime.cudaGetDeviceCount(byref(count)) == runtime.cudaSetDevice(2) == 0
        runtime.cudaDeviceGetAttribute(byref(major), 75, 2)
        runtime.cudaDeviceGetAttribute(byref(minor), 76, 2)
        runtime.cudaMemGetInfo(byref(c_size_t()), byref(total))
        assert (count.value, major.value, minor.value, total.value) == (3, 8, 9, 24 << 30)
        assert (malloc(23 << 30)[0], malloc(1 << 30)[0], counts(2).live_bytes) == (0, 2, 23 << 30)
        """,
        GPUSIM_DEVICES="3",
        GPUSIM_MEMORY_MIB="24576",
        GPUSIM_CAPABILITY="8.9",
    )


def test_kernel_records_take_device_memory_and_more_with_graphs():
    simulate(
        """
        from simulated_driver import OtherTool, capture, create, free_bytes, launch

        launch()
        before, tool = free_bytes(), OtherTool()
        launch()
        assert before - free_bytes() == 3 * 3_200_000
        graph = capture(create(cuda.cuStreamCreate, 0), *["kernel"] * 1000)
        for _ in range(301):
            cuda.cuGraphLaunch(graph, None)
        assert before - free_bytes() == 4 * 3_200_000
        os._exit(0)
        """,
        PYTHONPATH=str(Path(__file__).parents[2] / "support/cupti"),
    )


def test_callbacks_surround_driver_calls_and_failures_are_not_counted():
    simulate("""
        seen = []
        def note(data):
            result = data.result[0] if data.site else None
            seen.append((data.function, data.params[1], result, counts(0).allocations))
        subscribe(note, MEM_ALLOC)

        _, pointer = malloc(MIB)
        hold_in_other_process(0, 1000 * MIB)
        malloc(100 * MIB)
        assert seen == [
            (b"cuMemAlloc_v2", MIB, None, 0),
            (b"cuMemAlloc_v2", MIB, 0, 1),
            (b"cuMemAlloc_v2", 100 * MIB, None, 1),
            (b"cuMemAlloc_v2", 100 * MIB, 2, 1),
        ], seen
        assert (runtime.cudaFree(pointer), runtime.cudaFree(pointer)) == (0, 1)
        assert counts(0) == (1, 1, 0, 0, 0)
    """)


def test_nvidia_ml_py():
    pytest.importorskip("pynvml")
    simulate(
        """
        import pynvml as nvml
        from gpusim_oracle import refuse

        nvml.nvmlInit()
        assert nvml.nvmlSystemGetDriverVersion() in ("525.0", "580.0")
        assert nvml.nvmlSystemGetCudaDriverVersion() // 1000 == major
        uuid = nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(1))
        device = nvml.nvmlDeviceGetHandleByUUID(uuid)
        assert nvml.nvmlDeviceGetComputeRunningProcesses(device) == []
        malloc(MIB)
        hold_in_other_process(1, 100 * MIB)
        memory = nvml.nvmlDeviceGetMemoryInfo(device, nvml.nvmlMemory_v2)
        assert (memory.total, memory.reserved, memory.used) == (1032 * MIB, 8 * MIB, 117 * MIB)
        assert nvml.nvmlDeviceGetMemoryInfo(device).used == memory.used + memory.reserved
        for processes in (nvml.nvmlDeviceGetComputeRunningProcesses,
                          nvml.nvmlDeviceGetComputeRunningProcesses_v2):
            found = {each.pid: each.usedGpuMemory for each in processes(device)}
            assert found == {5000000: 100 * MIB, os.getpid(): 17 * MIB}, found
        assert nvml.nvmlDeviceGetGraphicsRunningProcesses(device) == []
        refuse("nvmlDeviceGetMemoryInfo", nvml.NVML_ERROR_NO_PERMISSION)
        try:
            exit(nvml.nvmlDeviceGetMemoryInfo(device))
        except nvml.NVMLError_NoPermission:
            nvml.nvmlShutdown()
        """,
        CUDA_VISIBLE_DEVICES="1",
    )


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (
            "pretend_cupti_version(26); tool = OtherTool(buffer_bytes=0); launch()",
            "given no buffer",
        ),
        (
            "OtherTool._read = lambda *_: cupti.cuptiActivityFlushAll(0)\n"
            "tool = OtherTool(); launch(); tool.stop()",
            "a flush came from",
        ),
    ],
    ids=["no-buffer-before-12.9", "flush-in-buffer-callback"],
)
def test_misuse_of_activity_buffers_is_fatal(misuse, message):
    imports = (
        "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "from gpusim_oracle import pretend_cupti_version\n"
        "from simulated_driver import OtherTool, launch\n"
    )
    helpers = str(Path(__file__).parents[2] / "support/cupti")
    assert message in simulate(imports + misuse, -signal.SIGABRT, PYTHONPATH=helpers).stderr


def test_refusals():
    result = simulate("""
        handle, second = subscribe(print), c_void_p()
        assert cupti.cuptiSubscribe(byref(second), callback, None) == 39
        assert cupti.cuptiEnableCallback(1, second, 1, MEM_ALLOC) == 1
        assert cupti.cuptiEnableCallback(1, handle, 1, 2000) == 1
        assert cupti.cuptiGetCallbackName(3, 1, byref(c_char_p())) == 1
        assert cupti.cuptiActivityRegisterCallbacks(None, None) == 1
        assert cupti.cuptiActivityFlushAll(0) == 7  # no buffer callbacks yet
        assert (cupti.cuptiUnsubscribe(handle), cupti.cuptiUnsubscribe(handle)) == (0, 1)
        assert runtime.cudaIpcCloseMemHandle(None) == 801
    """)
    assert "gpusim: cudaIpcCloseMemHandle is not simulated" in result.stderr


@pytest.mark.parametrize(
    ("misuse", "fatal_signal"),
    [
        ("subscribe(lambda data: string_at(data.symbol), MEM_ALLOC); malloc(1)", signal.SIGSEGV),
        ("subscribe(lambda data: malloc(1), MEM_ALLOC); malloc(1)", signal.SIGABRT),
        ("string_at(malloc(1)[1], 1)", signal.SIGSEGV),
    ],
    ids=["symbol-outside-launch", "cuda-call-in-callback", "host-reads-device-memory"],
)
def test_misuse_is_fatal(misuse, fatal_signal):
    no_core_file = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    simulate(no_core_file + misuse, status=-fatal_signal)


def test_forked_child_cannot_use_cuda_or_cupti():
    result = simulate("""
        import resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        malloc(1)
        handle = subscribe(print)
        if os.fork() == 0:
            assert malloc(1)[0] == 3
            cupti.cuptiUnsubscribe(handle)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGABRT
    """)
    assert "a forked child made a CUPTI call" in result.stderr
