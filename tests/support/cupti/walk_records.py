"""walk_records.py LIBCUPTI HARNESS: has our reader walk a made-up buffer with the real library.

The strides and offsets here are written out, so that they do not come from the code under test.
"""

import ctypes
import json
import resource
import struct
import sys
import time

from cupti_harness import Harness, Totals

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cupti, tool = ctypes.CDLL(sys.argv[1]), Harness(sys.argv[2])
version = ctypes.c_uint32()
cupti.cuptiGetVersion(ctypes.byref(version))
print("CUPTI answers", flush=True)

KERNEL_BYTES = 224 if version.value >= 130100 else 216 if version.value >= 130000 else 208
MEMORY_BYTES = 128 if version.value >= 24 else 120
POOL_BYTES = 80 if version.value >= 130000 else 72
NAME = ctypes.create_string_buffer(b"joined")
CORRELATION_ID, TOKEN = 5, 77


def record(size, words, long_words):
    data = bytearray(size)
    for code, fields in (("I", words), ("Q", long_words)):
        for offset, value in fields.items():
            struct.pack_into(code, data, offset, value)
    return data


def kernel(start, end, device=0, stream=0, correlation_id=0, name=0):
    words = {0: 10, 40: device, 48: stream, 92: correlation_id}
    return record(KERNEL_BYTES, words, {16: start, 24: end, 104: name})


def read(data):
    buffer, totals = ctypes.create_string_buffer(bytes(data)), Totals()
    library, size = ctypes.c_void_p(cupti._handle), ctypes.c_size_t(len(data))
    assert tool.library.harness_read_buffer(
        library, buffer, size, CORRELATION_ID, TOKEN, ctypes.byref(totals)
    )
    return totals


now, then = time.monotonic_ns(), time.time_ns() - 200_000_000
first = kernel(then, then + 1500, 1, 7, CORRELATION_ID, ctypes.addressof(NAME))
memory = record(MEMORY_BYTES, {0: 49, 4: 1, 8: 3, 80: 1}, {16: 4096, 24: 512, 104: 32 << 20})
pool = record(POOL_BYTES, {0: 50, 4: 3, 8: 1, 20: 1}, {32: 8192, 40: 64 << 20, 56: then})
last = kernel(then, then + 2500, stream=9)

whole = read(first + memory + kernel(0, 0) + pool + last)
ran = tool.take_events()["ran"]
found = {
    "kernels": [(k.token, k.name.decode(), k.device, k.stream, k.end_ns - k.start_ns) for k in ran],
    "age_of_first_ms": (now - ran[0].start_ns) / 1e6,
    "dropped": whole.dropped,
    "unjoined": whole.unjoined,
    "memory": whole.memory,
    "pool_bytes": [tool.pool_bytes(0), tool.pool_bytes(1)],
    "kernels_if_cut_short": read(first + last[:-8]).kernels,
    "kernels_if_second_kind_is_invalid": read(first + record(208, {0: 9999}, {}) + last).kernels,
}
print(json.dumps(found))
