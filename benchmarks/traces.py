"""The size of a trace, the cost of reading one, and how both grow with the length of the run."""

import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable

import harness
import psutil
import torch
from harness import apart, row
from training import linear_stack, training

from tensorblame.extension import core
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.record.detail import DEFAULT_CAP, Detail
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session

MB = 1e6


def bytes_per_event(folder: str) -> float:
    recording = session.start(Owner.PROFILE, Recording(f"{folder}/full.tbt", Detail(cap=0)))
    training(linear_stack, 1000, "cpu")()
    events = sum(2 * site.calls - site.live_blocks for site in recording.stop().sites)
    return os.path.getsize(f"{folder}/full.tbt") / events


def profilers_cost(folder: str) -> tuple[float, int, float]:
    """Bytes for each memory event, the count of those, and the seconds to make its table."""
    with harness.profiler() as profiler:
        training(linear_stack, 30, "cpu")()
    profiler.export_chrome_trace(f"{folder}/profile.json")
    start = time.perf_counter()
    profiler.key_averages(group_by_stack_n=5).table(sort_by="self_cpu_memory_usage")
    taken = time.perf_counter() - start
    with open(f"{folder}/profile.json") as file:
        text = file.read()
    return len(text) / text.count('"[memory]"'), text.count('"[memory]"'), taken


def memrays_bytes_per_event(folder: str) -> float:
    import memray

    work = training(linear_stack, 30, "cpu")
    with harness.memray_tracker(f"{folder}/memray.bin"):
        work()
    events = sum(1 for _ in memray.FileReader(f"{folder}/memray.bin").get_allocation_records())
    return os.path.getsize(f"{folder}/memray.bin") / events


def churn(events: int) -> None:
    """Events at little other cost: each resize is an allocation and a free."""
    resizers = [torch.UntypedStorage(64).resize_ for _ in range(250)]
    for _ in range(events // 1000):
        for resize in resizers:
            resize(128)
            resize(64)
        core.mark_step()


def fill_to_cap(path: str) -> int:
    """A leaking run that stops just before the slot is begun anew, when there is most to read."""
    recording = session.start(Owner.PROFILE, Recording(path))
    train, kept = training(linear_stack, 1, "cpu"), []
    with open(path, "rb") as file:
        # A slot has half the cap, and ends with the step in which it is three quarters full.
        while read_header(file.fileno(), path).current.length < 0.37 * DEFAULT_CAP:
            train()
            kept.append(torch.ones(1 << 14))
            churn(10_000)
    return sum(2 * site.calls - site.live_blocks for site in recording.stop().sites)


def report_cost(path: str) -> tuple[float, int]:
    # The peak is read by the process itself, since the kernel's own count includes its parent's.
    program = (
        "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "import tensorblame.__main__"
    )
    start = time.perf_counter()
    command = [sys.executable, "-c", program, "report", path]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, int(output.split("VmHWM:")[1].split()[0]) * 1024


def own_memory(path: str | None, work: Callable[[int], object], count: int) -> list[int]:
    """The process's growth after a tenth, half and all of the work, with or without recording."""
    work(count // 100)
    process = psutil.Process()

    def anonymous() -> int:
        return process.memory_info().rss - process.memory_info().shared

    before = anonymous()
    if path:
        session.start(Owner.PROFILE, Recording(path))
    growth = []
    for part in (count // 10, count * 4 // 10, count // 2):
        work(part)
        growth.append(anonymous() - before)
    return growth


_numbers = itertools.count()


def ever_new(steps: int) -> None:
    """A new thread, a new replica and new code in a file of its own at every step."""
    model, batch = torch.nn.Linear(4, 4), torch.ones(4)
    for _ in range(steps):
        replica = model._replicate_for_data_parallel()
        replica.weight, replica.bias = model.weight.detach(), model.bias.detach()
        code = compile("replica(batch)", f"<generated {next(_numbers)}>", "eval")
        thread = threading.Thread(target=eval, args=(code, {"replica": replica, "batch": batch}))
        thread.start()
        thread.join()
        core.mark_step()


def record_and_read(path: str, events: int) -> tuple[float, float]:
    session.start(Owner.PROFILE, Recording(path, Detail(cap=0)))
    start = time.perf_counter()
    churn(events)
    middle = time.perf_counter()
    read_trace(path)
    return middle - start, time.perf_counter() - middle


def sizes(folder: str) -> None:
    ours = apart(bytes_per_event, folder)
    theirs, events, taken = apart(profilers_cost, folder)
    peers = f"torch.profiler {theirs:,.0f}"
    if importlib.util.find_spec("memray"):
        peers += f", memray {apart(memrays_bytes_per_event, folder):.1f} after compression"
    row("Bytes an event under `--full`", f"{ours:.1f}", peers, "12", ours <= 12)

    count = apart(fill_to_cap, f"{folder}/cap.tbt")
    seconds, memory = sorted(report_cost(f"{folder}/cap.tbt") for _ in range(3))[1]
    row(
        f"Report on a trace at the cap, {count / 1e6:.0f} million events",
        f"{seconds:.2f} s, {memory / MB:.0f} MB",
        f"torch.profiler {taken:.1f} s for {events:,} events",
        "2 s, 500 MB",
        seconds <= 2 and memory <= 500 * MB,
    )


def scale(folder: str) -> None:
    path = f"{folder}/long.tbt"
    small, large = (apart(record_and_read, path, events) for events in (10**7, 10**8))
    for verb, before, after in zip(("Recording", "Reading"), small, large, strict=True):
        ours = f"{before:.2f} s and {after:.2f} s, {after / before:.1f}x"
        met = after <= 11 * before
        row(f"{verb} 10 and 100 million events", ours, "", "10x, within a tenth", met)
    for name, work, count in (
        ("100 million events", churn, 10**8),
        ("200,000 steps with a new thread, replica and code object each", ever_new, 200_000),
    ):
        recorded, bare = (apart(own_memory, where, work, count) for where in (path, None))
        own = [(ours - theirs) / MB for ours, theirs in zip(recorded, bare, strict=True)]
        size = os.path.getsize(path)
        ours = f"{own[0]:.0f}, {own[1]:.0f} and {own[2]:.0f} MB; the file {size / 2**20:.0f} MiB"
        met = max(own) <= 64 and own[2] <= own[1] + 1 and size <= DEFAULT_CAP
        target = "flat, 64 MB; 256 MiB"
        row(f"Own memory after a tenth, half and all of {name}", ours, "", target, met)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        sizes(folder)
        scale(folder)


if __name__ == "__main__":
    main()
