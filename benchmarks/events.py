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

PAIRS = (
    2_000 if harness.IS_TRIAL else 20_000
)  # enough for each burst to pay for its share of the file
SETS, ROUNDS = 2 if "--quick" in sys.argv else 15, 5


def allocate(device: torch.device, count: int) -> None:
    # Several lines, so that the stack changes from each event to the next as a model's does.
    empty = torch.empty
    for _ in range(count // 5):
        empty(256, device=device)
        empty(128, device=device)
        empty(256, device=device)
        empty(64, device=device)
        empty(512, device=device)


def allocate_raw(count: int) -> None:
    """With no tensor, the recorder's code and data stay in the processor's first caches."""
    take = torch._C._cuda_cudaCachingAllocator_raw_alloc
    give_back = torch._C._cuda_cudaCachingAllocator_raw_delete
    for _ in range(count // 5):
        give_back(take(1024, 0))
        give_back(take(512, 0))
        give_back(take(1024, 0))
        give_back(take(256, 0))
        give_back(take(2048, 0))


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


def raw_pairs() -> Work:
    torch.cuda.init()
    return lambda: at_depth(20, functools.partial(allocate_raw, PAIRS))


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
    work = functools.partial(launch, torch.zeros(8, device="cuda"), PAIRS)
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
        gpusim_oracle.swallow_callbacks(True)
        yield


def added(prepare: harness.Prepare, **modes: Mode) -> dict[str, float]:
    times = paired_times(prepare, modes, sets=SETS, rounds=ROUNDS)
    return {name: median_added(times, name) / PAIRS for name in times}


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
    ours = f"{figure(cost)}, {cost['ours'] / cost['history']:.2f} of history"
    row(work, ours, f"history {cost['history']:,.0f} ns", target, met)


def main() -> None:
    cuda = {"ours": recording, "history": harness.history}
    cores = os.sched_getaffinity(0)
    harness.stay_on_one_core()
    usual = added(lambda: pairs("cuda", 20), **cuda)
    limit = usual["history"] / 15
    beside_history("CUDA pair, depth 20", usual, "0.067", usual["ours"] <= limit)
    cost = added(raw_pairs, **cuda)
    met = cost["ours"] <= cost["history"] / 15
    beside_history("The same from the allocator alone, with no tensor", cost, "0.067", met)

    if importlib.util.find_spec("memray"):
        cost = added(lambda: pairs("cpu", 20), ours=recording, memray=harness.memray_tracker)
        peer = cost["memray"] / harness.apart(memray_pairs_per_tensor)
        ours = f"{figure(cost)}, {cost['ours'] / peer:.2f} of memray's pair"
        peers = f"memray {peer:,.0f} ns a pair, {cost['memray']:,.0f} ns a tensor"
        row("CPU pair, depth 20", ours, peers, "0.125", cost["ours"] <= peer / 8)

    thrice = f"3 times depth 20 ({3 * usual['ours']:.0f} ns)"
    cost = added(lambda: pairs("cuda", 200), **cuda)
    beside_history("CUDA pair, depth 200", cost, thrice, cost["ours"] <= 3 * usual["ours"])

    if is_simulated := importlib.util.find_spec("gpusim_oracle"):
        modes = {"ours": recording, "muted": recording_without_callbacks}
        times = paired_times(launches, modes, sets=SETS, rounds=ROUNDS)
        cost = {"ours": median_added(times, "ours", "muted") / PAIRS}
        cost["bare again"] = median_added(times, "bare again") / PAIRS
        target = f"1/15 of history's pair ({limit:.0f} ns)"
        row("Our handler for a launch", figure(cost), "", target, cost["ours"] <= limit)
    # The warm-up has used up the window, so by default these launches are not timed.
    if not is_simulated or harness.IS_TRIAL:
        cost = added(
            launches,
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
