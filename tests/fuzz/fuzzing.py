"""Seeded fuzzers for the readers of snapshots and logs. For a long run:

PYTHONPATH=tests python -m fuzz.fuzzing (snapshot | log) SECONDS [FIRST_SEED]
"""

import gzip
import json
import pickle
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

from support import snapshots
from tensorblame.errors import TensorblameError
from tensorblame.explain.input import chunks_of
from tensorblame.explain.reader import read_log
from tensorblame.explain.verdict import diagnose_log
from tensorblame.formats.snapshot.reader import read_snapshot
from tensorblame.render.json_report import render_json
from tensorblame.render.terminal import plain
from tensorblame.render.text import explanation_sections
from tensorblame.report import report_on

NUMBERS = [0, 1, 2, 255, 511, 512, *(n << 20 for n in (1, 2, 64)), (1 << 63) - 1, (1 << 64) - 1]
ODD_VALUES = [None, True, -1, 1 << 64, 0.5, "", "oom", "\x1b[2J\ud800", (), (1, 1), b"x"]
ACTIONS = ["alloc", "free_requested", "free_completed", "oom", "snapshot"]
ACTIONS += [f"segment_{action}" for action in ("alloc", "free", "map", "unmap")]

MESSAGES = [
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 0 has a total "
    "capacity of 8.00 GiB of which 96.00 MiB is free. Process 77 has 1.00 GiB memory in use. "
    "Including non-PyTorch memory, this process has 6.90 GiB memory in use. 7.00 GiB allowed; Of "
    "the allocated memory 5.25 GiB is allocated by PyTorch, with 10.00 MiB allocated in private "
    "pools (e.g., CUDA Graphs), and 1.20 GiB is reserved by PyTorch but unallocated. If reserved",
    "CUDA out of memory. Tried to allocate 512.00 MiB (GPU 2; 6.00 GiB total capacity; 5.25 GiB "
    "already allocated; 96.00 MiB free; 5.50 GiB allowed; 5.31 GiB reserved in total by PyTorch)",
    "Allocation on device 0 would exceed allowed memory.\nCurrently allocated : 5.00 GiB\n"
    "Requested : 1.00 GiB\nDevice limit : 6.00 GiB\nFree (according to CUDA): 10 bytes\n"
    "PyTorch limit (set by user-supplied memory fraction) : 5.50 GiB",
    "CUDA out of memory. Allocation was preemptively rejected. Requested size: 2.00 GiB",
    "memory allocation failed with OOM on device 0 while trying to allocate 2097152 bytes "
    "(free: 65536, total: 1073741824).",
    "MPS backend out of memory (MPS allocated: 8.00 GB, other allocations: 1.00 GB, max allowed: "
    "9.07 GB). Tried to allocate 256.00 MB on private pool.",
    "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4096000 bytes.",
    "Unable to allocate 512. GiB for an array with shape (1, 2)",
    "memory: usage 2048 kB, limit 2048 kB, failcnt 3\nMemory cgroup out of memory: Killed process "
    "12 (python) total-vm:900kB, anon-rss:800kB, file-rss:4kB, shmem-rss:8kB",
    "slurmstepd: error: Job 4 exceeded memory limit (2100 > 2048), being killed",
    "slurmstepd: error: *** JOB 4 CANCELLED AT 2024-01-01 DUE TO TIME LIMIT ***\nKilled",
    "Caught OutOfMemoryError in replica 1 on device 1.",
    "Failed to CUDA calloc 1048576 bytes",
    "RuntimeError: CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)",
]
NOISE = ["\n", "\r", "\\n", " ", "\0", "\x1b[31m", "WARNING ", "Traceback", " 50%|#|", "(", ":"]
NOISE += ["\n[rank1]: ", "\n2: ", 'File "C:\\a.py"', "\n12:00:00 ", "[" * 200, "9" * 5000]


def with_flipped_bytes(generator, content):
    content = bytearray(content)
    for _ in range(generator.choice([1, 1, 2, 8])):
        at, length = generator.randrange(len(content) + 1), generator.choice([0, 1, 1, 1, 4, 40])
        source = generator.randrange(len(content) + 1)
        copied = content[source : source + generator.choice([0, 1, 5, 100])]
        content[at : at + length] = generator.choice([generator.randbytes(length), copied])
    return bytes(content[: generator.choice([None] * 9 + [generator.randrange(len(content) + 1)])])


def containers_in(value):
    found = [value]
    for container in found:
        items = container.values() if isinstance(container, dict) else container
        found += (item for item in items if isinstance(item, dict | list))
    return [container for container in found if container]


def change_a_value(generator, container, others):
    keys = list(container) if isinstance(container, dict) else range(len(container))
    if not keys:
        return
    key, choice = generator.choice(keys), generator.random()
    if choice < 0.15:
        del container[key]
    elif choice < 0.3:
        container[key] = generator.choice([*ODD_VALUES, [], {}, generator.choice(others)])
    elif key == "action":
        container[key] = generator.choice(ACTIONS)
    elif isinstance(container[key], int):
        number = generator.choice(NUMBERS)
        container[key] = generator.choice([number, container[key] + number, container[key] - 1])
    else:
        container[key] = container[generator.choice(keys)]


def odd_snapshot(generator):
    snapshot = snapshots.leaking(generator.choice([1, 8]), annotated=generator.random() < 0.5)
    events = snapshot["device_traces"][0]
    for _ in range(generator.choice([0, 1, 2])):
        refusal = snapshots.event("oom", *generator.choices(NUMBERS, k=2), time_us=50)
        events.insert(generator.randrange(len(events) + 1), refusal)
    del events[: generator.choice([0, generator.randrange(len(events))])]
    if generator.random() < 0.2:
        snapshot["device_traces"].append(events)
        snapshot["segments"].append({**snapshot["segments"][0], "device": 1})
    if generator.random() < 0.3:
        return with_flipped_bytes(generator, pickle.dumps(snapshot, generator.choice([2, 4])))
    containers = containers_in(snapshot)
    for _ in range(generator.choice([0, 1, 3, 10])):
        change_a_value(generator, generator.choice(containers), containers)
    return pickle.dumps(snapshot)


def odd_log(generator):
    def other_number(found):
        numbers = ["0", "0.00", "1", "0.01", "999.99", str(generator.choice(NUMBERS)), "9" * 20]
        return generator.choice(numbers) if generator.random() < 0.25 else found[0]

    def other_unit(found):
        return generator.choice([found[0]] * 12 + ["bytes", "KiB", "MiB", "TiB", "EiB"])

    text = "\n".join(generator.choices(MESSAGES, k=generator.choice([1, 1, 2, 5])))
    text = re.sub(r"[KMG]i?B", other_unit, re.sub(r"\d+(\.\d+)?", other_number, text))
    for _ in range(generator.choice([0, 0, 1, 6])):
        at = generator.randrange(len(text) + 1)
        text = text[:at] + generator.choice(NOISE) + text[at + generator.choice([0, 0, 30]) :]
    content = text.encode(generator.choice(["utf-8"] * 5 + ["utf-16"]))
    if (choice := generator.random()) < 0.1:
        content = gzip.compress(content, mtime=0)
    elif choice < 0.2:
        output = {"text": [text], "data": {"text/plain": text}, "traceback": [text], "ename": "E"}
        notebook = {"cells": [{"outputs": [output]}]}
        container = generator.choice(containers_in(notebook))
        change_a_value(generator, container, [[1], {"a": 1}])
        content = json.dumps(notebook, default=str).encode()
    return with_flipped_bytes(generator, content) if generator.random() < 0.3 else content


def check_snapshot(path):
    trace = read_snapshot(path)
    report = report_on(trace)
    assert not [limit for limit in report.limits if "failed" in limit], report.limits
    assert "\x1b" not in str(report)
    json.loads(report.to_json())
    for device in report.devices:
        usage = trace.info.usage[device.name]
        assert device.live_bytes == usage.allocated <= usage.reserved
        assert device.live_bytes <= device.peak_bytes == sum(device.peak.categories.values())
        assert sum(block.size for s in usage.segments for block in s.blocks) == usage.reserved
    return report.verdict


def check_log(path):
    diagnosis = diagnose_log(read_log(chunks_of(path)))
    json.loads(render_json(diagnosis))
    if diagnosis.oom:
        text = plain(explanation_sections(diagnosis))
        assert not re.search(r"\x1b| -\d[\d.]* [KMGT]?i?B|\b(nan|inf|None)\b", text), text
    return diagnosis.oom.cause if diagnosis.oom else "nothing"


FUZZERS = {"snapshot": (odd_snapshot, check_snapshot), "log": (odd_log, check_log)}


def outcome(name, seed, folder):
    """Anything but a sound report or a clear refusal raises."""
    make, check = FUZZERS[name]
    path = Path(folder, "input")
    path.write_bytes(make(random.Random(seed)))
    try:
        return check(str(path))
    except TensorblameError:
        return "refused"


def main(name, seconds, first_seed="0"):
    seed, end, faults = int(first_seed), time.monotonic() + float(seconds), set()
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            try:
                outcome(name, seed, folder)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1][:2]
                if place not in faults:
                    print(f"seed {seed}: {place}: {error!r:.700}", flush=True)
                faults.add(place)
            seed += 1
    print(f"{seed - int(first_seed):,} inputs, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
