"""Drives src/cupti by itself, with no recorder and no Python extension."""

import ctypes
import os
import shlex
import subprocess
from ctypes import c_char, c_char_p, c_int, c_uint32, c_uint64
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = HERE.parents[2] / "src"
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-fPIC", "-shared"]
NO_TOKEN = 2**32 - 1
NO_RECORDS, IN_WINDOW, ALL_RECORDS = range(3)


def build(folder, *more_sources):
    library = Path(folder) / "cupti_harness.so"
    sources = [*SOURCES.glob("cupti/*.c"), *SOURCES.glob("base/*.c"), HERE / "harness.c"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    inputs = [f"-I{SOURCES}", *sources, *more_sources, "-Wl,-Bsymbolic", "-pthread", "-ldl"]
    subprocess.run([*compiler, *FLAGS, "-o", library, *inputs], check=True)
    return library


class Totals(ctypes.Structure):
    _fields_ = (
        ("refusal", c_char_p),
        *((name, c_uint64) for name in ("kernels", "dropped", "unjoined", "memory", "mismatches")),
    )

    def __repr__(self):
        return repr({name: getattr(self, name) for name, _ in self._fields_})


class Event(ctypes.Structure):
    _fields_ = (
        ("what", c_char * 16),
        ("name", c_char * 64),
        *((name, c_uint64) for name in ("key", "bytes", "start_ns", "end_ns")),
        ("kind", c_int),
        ("device", c_int),
        ("token", c_uint32),
        ("stream", c_uint32),
    )


class Harness:
    """The functions of cupti.h, without their prefix. None of them holds the GIL."""

    def __init__(self, path):
        self.library = library = ctypes.CDLL(str(path))
        library.cupti_start.restype = c_char_p
        library.cupti_totals.restype = Totals
        library.cupti_pool_bytes.restype = library.cupti_timed_launches.restype = c_uint64
        self.flush, self.stop = library.cupti_flush, library.cupti_stop
        self.totals, self.pool_bytes = library.cupti_totals, library.cupti_pool_bytes
        self.yield_activity = library.cupti_yield_activity
        self.timed_launches = library.cupti_timed_launches
        self.steps = c_uint64.in_dll(library, "harness_steps")
        self.launch_count = library.harness_launch_count

    def start(self, cuda_major, *, kernels=True, records=ALL_RECORDS):
        """Returns None, or why CUPTI cannot be used."""
        sink = ctypes.byref(c_int.in_dll(self.library, "harness_sink"))
        refusal = self.library.cupti_start(cuda_major, sink, kernels, records)
        return refusal and refusal.decode()

    def take_events(self):
        """What the sink has heard since the last call, by the name of its function."""
        count = self.library.harness_take_event_count()
        events = {"allocated": [], "freed": [], "launched": [], "ran": []}
        for event in (Event * count).in_dll(self.library, "harness_events"):
            events[event.what.decode()].append(Event.from_buffer_copy(event))
        return events
