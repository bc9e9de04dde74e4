"""What heap scans cost: beside gc.collect(), as a share of a run, and as the heap grows."""

import gc
import statistics
import time
from collections.abc import Callable

import torch
from harness import apart, row
from training import linear_stack, training

from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.record.scan.scanner import Scanner
from tensorblame.session.ownership import Owner, session

LEAKING_SECONDS, STEADY_SECONDS = 240, 20


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def start(*, is_thorough: bool = True) -> Callable[[], None]:
    """Returns the whole of one scan: the pause, the walk and the note in the trace."""
    recording = session.start(Owner.PROFILE, Recording(None, Detail(is_thorough=is_thorough)))
    return lambda: recording._attachment.scan_now("step")


def beside_gc() -> None:
    from transformers import AutoModel, GPT2LMHeadModel, Trainer  # noqa: F401

    scan = start()
    held = list(torch._foreach_neg([torch.empty(16)] * 100_000))
    scan()
    pairs = [(seconds(scan), seconds(gc.collect)) for _ in range(9)]
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    work = f"Whole scan with transformers imported and {len(held):,} tensors"
    peer = f"`gc.collect()` {theirs:.2f} s"
    row(work, f"{ours:.2f} s, {ratio:.2f}x", peer, "2x", ratio <= 2)


def scans_in(duration: float, step: Callable[[], object]) -> list[float]:
    scan, times = Scanner.scan, []

    def timed(*arguments: object) -> bool:
        begun = time.perf_counter()
        result = scan(*arguments)
        times.append(time.perf_counter() - begun)
        return result

    Scanner.scan = timed
    start(is_thorough=False)
    end = time.perf_counter() + duration
    while time.perf_counter() < end:
        step()
    return times


def leaking_run() -> None:
    train, kept = training(linear_stack, 1, "cpu"), []
    times = scans_in(LEAKING_SECONDS, lambda: (train(), kept.append(torch.ones(1024))))
    share = sum(times) / LEAKING_SECONDS
    work = f"Scans in a leaking run of {LEAKING_SECONDS} s, {len(kept):,} steps"
    row(work, f"{len(times)} scans, {share:.2%} of the time", "", "1%", share <= 0.01)


def steady_run() -> None:
    times = scans_in(STEADY_SECONDS, training(linear_stack, 1, "cpu"))
    work = f"Scans in a steady run of {STEADY_SECONDS} s"
    row(work, f"{len(times)} scans", "", "the first few", len(times) <= 5)


def blocks(count: int) -> object:
    return list(torch._foreach_neg([torch.empty(16)] * count))


def graph_nodes(count: int) -> object:
    leaf = torch.ones(1, requires_grad=True)
    chains = [leaf] * 1000
    for _ in range(count // len(chains)):
        chains = [tensor + 1 for tensor in chains]
    return chains


def time_with(make: Callable[[int], object], count: int) -> float:
    scan = start()
    _held = make(count)
    return min(seconds(scan) for _ in range(2))


def main() -> None:
    torch.set_num_threads(1)
    for part in (beside_gc, leaking_run, steady_run):
        apart(part)
    for name, make in (("live blocks", blocks), ("graph nodes", graph_nodes)):
        small, large = (apart(time_with, make, count) for count in (100_000, 1_000_000))
        ours = f"{small:.2f} s and {large:.2f} s, {large / small:.1f}x"
        row(f"Whole scan of 100,000 and of a million {name}", ours, "", "10x", large <= 10 * small)


if __name__ == "__main__":
    main()
