"""What the benchmarks share: the recorders, paired timing, and the rows of the table."""

import contextlib
import importlib.util
import io
import itertools
import os
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

Mode = Callable[[], contextlib.AbstractContextManager[object]]
Work = Callable[[], object]
Prepare = Callable[[], Work]
Clock = Callable[[], int]
Times = dict[str, list[list[int]]]  # nanoseconds, by mode, set of processes and burst

IS_TRIAL = "--trial" in sys.argv  # only shows that a benchmark runs
WARM_UP_BURSTS = 0 if IS_TRIAL else 3
IS_SIMULATED = importlib.util.find_spec("gpusim_oracle") is not None
# CPU time has the work of all threads, and none of other jobs. But it would miss a wait for a GPU.
CLOCK = (
    time.process_time_ns
    if IS_SIMULATED or not os.path.exists("/dev/nvidiactl")
    else time.perf_counter_ns
)
CONTROLS: dict[str, Mode] = {"bare": contextlib.nullcontext, "bare again": contextlib.nullcontext}


def row(work: str, ours: str, peers: str = "", target: str = "", met: bool | None = None) -> None:
    verdict = {True: ": met", False: ": **missed**", None: ""}[met]
    print(f"| {work} | {ours} | {peers} | {target}{verdict} |", flush=True)


@contextlib.contextmanager
def recording(*, kernels: bool = True, full: bool = False) -> Iterator[object]:
    import tensorblame

    profile = tensorblame.profile(kernels=kernels, full=full)
    with contextlib.redirect_stderr(io.StringIO()), profile as run:
        yield run


@contextlib.contextmanager
def history() -> Iterator[None]:
    import torch

    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    yield


@contextlib.contextmanager
def profiler() -> Iterator[object]:
    import torch

    with torch.profiler.profile(profile_memory=True, with_stack=True) as running:
        yield running


@contextlib.contextmanager
def memray_tracker(path: str | None = None) -> Iterator[None]:
    import memray

    with tempfile.TemporaryDirectory() as folder:
        tracker = memray.Tracker(path or os.path.join(folder, "capture"))
    with tracker:
        yield


def in_child(function: Callable[[Connection], object]) -> tuple[int, Connection]:
    """Forked, so that all modes have the same code at the same addresses, and a bare one has
    never been hooked."""
    ours, theirs = Pipe()
    if pid := os.fork():
        theirs.close()
        return pid, ours
    try:
        function(theirs)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls it in a process of its own, which ends without cleaning up."""
    pid, connection = in_child(lambda pipe: pipe.send(function(*arguments)))
    result = connection.recv()
    os.waitpid(pid, 0)
    return result


def _serve(prepare: Prepare, mode: Mode, clock: Clock, connection: Connection) -> None:
    work = prepare()
    with mode():
        while connection.recv():
            start = clock()
            work()
            connection.send(clock() - start)
        os.kill(os.getpid(), signal.SIGKILL)  # what a recorder does at the end is not measured


def paired_times(
    prepare: Prepare,
    modes: Mapping[str, Mode],
    *,
    sets: int,
    rounds: int,
    warm_up: int = WARM_UP_BURSTS,
    clock: Clock = CLOCK,
) -> Times:
    """Each mode has a process, and they take turns at bursts of work, so that they see the same
    machine. Several sets of processes even out their luck."""
    modes = {**CONTROLS, **modes}
    sets, rounds = (1, 1) if IS_TRIAL else (sets, rounds)
    times: Times = {name: [[] for _ in range(sets)] for name in modes}
    for index in range(sets):
        children = {
            name: in_child(lambda pipe, mode=mode: _serve(prepare, mode, clock, pipe))
            for name, mode in modes.items()
        }
        order = list(children)
        for number in range(-warm_up, rounds):
            order.append(order.pop(0))
            for name in order:
                children[name][1].send(True)
                times[name][index] += [children[name][1].recv()] * (number >= 0)
        for pid, connection in children.values():
            connection.send(False)
            os.waitpid(pid, 0)
    return times


def _means(times: Times, name: str, over: str) -> Iterator[tuple[float, float]]:
    """Of each set. Unlike a median of bursts, they have what a recorder does only now and then."""
    return zip(map(statistics.mean, times[name]), map(statistics.mean, times[over]), strict=True)


def median_added(times: Times, name: str, over: str = "bare") -> float:
    return statistics.median(a - b for a, b in _means(times, name, over))


def median_ratio(times: Times, name: str, over: str = "bare") -> float:
    return statistics.median(a / b for a, b in _means(times, name, over))


def usual_ratio(times: Times, name: str, over: str = "bare") -> float:
    """Of the median burst, which has no scan and no check."""
    ours, theirs = (itertools.chain(*times[mode]) for mode in (name, over))
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def stay_on_one_core() -> None:
    """run_all.py gives each of its lanes another."""
    os.sched_setaffinity(0, {int(os.environ.get("BENCHMARK_CORE", max(os.sched_getaffinity(0))))})
