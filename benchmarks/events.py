"""The time that recording adds to an allocate-and-free pair, and to a kernel launch.

It needs CUDA, since that is all that PyTorch's history records. Without a GPU, run it on the
simulator.
"""

import contextlib
import functools
import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Iterator

import harness
import torch
from harness import Mode, Work, median_added, paired_times, row

PAIRS = 2_000 if harness.IS_TRIAL else 5_000  # short, so that the modes see the same machine
LAUNCHES = 2_000 if harness.IS_TRIAL else 20_000  # so the warm-up uses up the window of GPU times
SETS, ROUNDS = 2 if "--quick" in sys.argv else 5, 20


def allocate(device: torch.device, count: int) -> None:
    # Several lines, so that the stack changes from each event to the next as a model's does.
    empty = torch.empty
    for _ in range(count // 5):
        empty(256, device=device)
        empty(128, device=device)
        empty(256, device=device)
        empty(64, device=device)
        empty(512, device=device)


def allocate_in_one_line(device: torch.device, count: int) -> None:
    for _ in range(count):
        torch.empty(16, device=device)


def launch(tensor: torch.Tensor, count: int) -> None:
    for _ in range(count // 5):
        tensor.neg_()
        tensor.abs_()
        tensor.relu_()
        tensor.sin_()
        tensor.cos_()


def at_depth(depth: int, work: Work) -> None:
    """Calls the work so that its innermost frame is that deep."""
    frame, frames = sys._getframe(), 1
    while frame := frame.f_back:
        frames += 1

    def descend(more: int) -> object:
        return descend(more - 1) if more else work()

    assert frames + 2 <= depth
    descend(depth - frames - 2)


def pairs(device: str, depth: int) -> Work:
    return lambda: at_depth(depth, functools.partial(allocate, torch.device(device), PAIRS))


def plain_loop() -> Work:
    return lambda: at_depth(
        20, functools.partial(allocate_in_one_line, torch.device("cuda"), PAIRS)
    )


def pairs_from_threads(count: int) -> Work:
    share = functools.partial(allocate, torch.device("cuda"), PAIRS // count)

    def work() -> None:
        threads = [threading.Thread(target=at_depth, args=(20, share)) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return work


def launches() -> Work:
    work = functools.partial(launch, torch.zeros(8, device="cuda"), LAUNCHES)
    return lambda: at_depth(20, work)


@contextlib.contextmanager
def recording(*, kernels: bool = True, full: bool = False) -> Iterator[None]:
    with harness.recording(kernels=kernels, full=full) as run:
        # As in a training loop, steps come from elsewhere and no single allocation is one.
        run.step()
        torch.nn.Linear(1, 1)(torch.ones(1))
        yield


@contextlib.contextmanager
def recording_without_callbacks() -> Iterator[None]:
    """The simulator does all its own work for CUPTI, but leaves our handler uncalled."""
    import gpusim_oracle

    with recording():
        for _ in range(harness.WARM_UP_BURSTS):  # only the handler can end the timing of kernels
            launches()()
        gpusim_oracle.swallow_callbacks(True)
        yield


def added(prepare: harness.Prepare, count: int = PAIRS, **modes: Mode) -> dict[str, float]:
    times = paired_times(prepare, modes, sets=SETS, rounds=ROUNDS)
    return {name: median_added(times, name) / count for name in times}


def memray_pairs_per_tensor() -> float:
    """memray also sees the small mallocs of each tensor, so its time is shared out among them."""
    import memray

    with tempfile.TemporaryDirectory() as folder:
        with harness.memray_tracker(path := os.path.join(folder, "capture")):
            allocate(torch.device("cpu"), PAIRS)
        return sum(1 for _ in memray.FileReader(path).get_allocation_records()) / (2 * PAIRS)


def figure(cost: dict[str, float], name: str = "ours") -> str:
    return f"{cost[name]:,.0f} ns (noise {abs(cost['bare again']):,.0f})"


def beside_history(work: str, cost: dict[str, float], target: str, met: bool) -> None:
    ours = f"{figure(cost)}, {cost['ours'] / cost['history']:.3f} of history"
    row(work, ours, f"history {cost['history']:,.0f} ns", target, met)


def main() -> None:
    cuda = {"ours": recording, "history": harness.history}
    cores = os.sched_getaffinity(0)
    harness.stay_on_one_core()
    cost = added(plain_loop, ours=harness.recording, history=harness.history)
    met = cost["ours"] <= cost["history"] / 15
    beside_history("CUDA pair in a plain loop, each pass a step, depth 20", cost, "0.067", met)
    usual = added(lambda: pairs("cuda", 20), **cuda)
    met = usual["ours"] <= usual["history"] / 15
    beside_history("CUDA pair within a step, depth 20", usual, "0.067", met)

    if importlib.util.find_spec("memray"):
        cost = added(lambda: pairs("cpu", 20), ours=recording, memray=harness.memray_tracker)
        peer = cost["memray"] / harness.apart(memray_pairs_per_tensor)
        ours = f"{figure(cost)}, {cost['ours'] / peer:.2f} of memray's pair"
        peers = f"memray {peer:,.0f} ns a pair, {cost['memray']:,.0f} ns a tensor"
        row("CPU pair, depth 20", ours, peers, "0.125", cost["ours"] <= peer / 8)

    thrice = f"3 times depth 20 ({3 * usual['ours']:.0f} ns)"
    cost = added(lambda: pairs("cuda", 200), **cuda)
    beside_history("CUDA pair, depth 200", cost, thrice, cost["ours"] <= 3 * usual["ours"])

    if harness.IS_SIMULATED:
        modes = {"ours": recording, "muted": recording_without_callbacks}
        times = paired_times(launches, modes, sets=SETS, rounds=ROUNDS // 2)
        cost = {"ours": median_added(times, "ours", "muted") / LAUNCHES}
        cost["bare again"] = median_added(times, "bare again") / LAUNCHES
        share = cost["ours"] / usual["history"]
        ours = f"{figure(cost)}, {share:.3f} of history's pair"
        row("Our handler for a launch", ours, "", "0.05", share <= 0.05)
    if not harness.IS_SIMULATED or harness.IS_TRIAL:
        cost = added(
            launches,
            LAUNCHES,
            ours=recording,
            quiet=lambda: recording(kernels=False),
            timed=lambda: recording(full=True),
        )
        others = f"{cost['quiet']:,.0f} without kernels, {cost['timed']:,.0f} with GPU times"
        row("A launch, with CUPTI's work", f"{figure(cost)}; {others}")

    os.sched_setaffinity(0, cores)
    cost = added(lambda: pairs_from_threads(8), **cuda)
    beside_history("CUDA pair, 8 threads", cost, thrice, cost["ours"] <= 3 * usual["ours"])


if __name__ == "__main__":
    main()
