"""Short names for the simulated libraries, for programs that need not spend seconds on torch."""

import contextlib
import ctypes
import os
from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_void_p

MIB = 1 << 20
KERNELS, MEMORY, POOLS = 10, 49, 50

cuda = CDLL("libcuda.so.1")
for _major in (12, 13):
    with contextlib.suppress(OSError):
        cupti = CDLL(f"libcupti.so.{_major}", mode=os.RTLD_NOLOAD)
        runtime = CDLL(f"libcudart.so.{_major}", mode=os.RTLD_NOLOAD)
        CUDA_MAJOR = _major


def create(function, *arguments):
    """Calls a function whose first argument receives a pointer or a handle."""
    made = c_void_p()
    assert function(byref(made), *arguments) == 0
    return made


def malloc(size):
    return create(runtime.cudaMalloc, c_size_t(size))


def free_bytes():
    free = c_size_t()
    assert runtime.cudaMemGetInfo(byref(free), byref(c_size_t())) == 0
    return free.value


def launch(name="kernel", stream=None, times=1):
    assert runtime.cudaFree(None) == 0  # gives this thread a context
    kernel = create(cuda.cuModuleGetFunction, None, name.encode())
    for _ in range(times):
        assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, None, None) == 0


def capture(stream, *names):
    """An executable graph of those kernels."""
    graph = c_void_p()
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    for name in names:
        launch(name, stream)
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    return create(cuda.cuGraphInstantiateWithFlags, graph, c_size_t(0))


class OtherTool:
    """Takes the activity records as torch.profiler does, without subscribing."""

    def __init__(self, buffer_bytes=MIB):
        self.records = []  # the kind and the address of each
        self.foreign_buffers = 0
        self._buffer_bytes = buffer_bytes
        self._buffers = {}
        size = POINTER(c_size_t)
        self._callbacks = (
            CFUNCTYPE(None, POINTER(c_void_p), size, size)(self._lend),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._read),
        )
        assert cupti.cuptiActivityRegisterCallbacks(*self._callbacks) == 0
        assert cupti.cuptiActivityEnable(KERNELS) == 0

    def stop(self):
        assert cupti.cuptiActivityDisable(KERNELS) == cupti.cuptiActivityFlushAll(1) == 0

    def _lend(self, start, size, most_records):
        buffer = ctypes.create_string_buffer(self._buffer_bytes)
        self._buffers[ctypes.addressof(buffer)] = buffer
        start[0] = ctypes.addressof(buffer) if self._buffer_bytes else None
        size[0], most_records[0] = self._buffer_bytes, 0

    def _read(self, _context, _stream, start, _size, valid):
        if start not in self._buffers:
            self.foreign_buffers += 1
            return
        record = c_void_p()
        while not cupti.cuptiActivityGetNextRecord(c_void_p(start), c_size_t(valid), byref(record)):
            self.records.append((c_uint32.from_address(record.value).value, record.value))
