"""The time that recording adds to one allocate-and-free pair, beside PyTorch's own history.

It needs CUDA, since that is all that the history records: `make bench` uses the simulator.
Rounds are interleaved, and each mode is compared with the bare loop of the same round. A second
bare loop shows the noise.
"""

import argparse
import contextlib
import io
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch

import tensorblame

TARGET_RATIO = 0.25
BURSTS, PAIRS = 40, 500


def nanoseconds_per_pair(depth: int) -> float:
    """The fastest burst, as all that disturbs a burst makes it slower."""
    if len_of_stack() < depth:
        return nanoseconds_per_pair(depth)
    empty, device, times = torch.empty, torch.device("cuda"), []
    for _ in range(BURSTS):
        start = time.perf_counter_ns()
        for _ in range(PAIRS):
            # Two lines, so that the stack changes from each event to the next as a model's does.
            empty(256, device=device)
            empty(256, device=device)
        times.append((time.perf_counter_ns() - start) / (2 * PAIRS))
    return min(times)


def len_of_stack() -> int:
    frame, depth = sys._getframe(1), 1
    while frame := frame.f_back:
        depth += 1
    return depth


@contextlib.contextmanager
def history() -> Iterator[None]:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    yield
    torch.cuda.memory._record_memory_history(enabled=None)


@contextlib.contextmanager
def recording() -> Iterator[None]:
    with contextlib.redirect_stderr(io.StringIO()), tensorblame.profile() as run:
        # As in a training loop, steps come from elsewhere and no single allocation is one.
        run.step()
        torch.nn.Linear(1, 1)(torch.ones(1))
        yield


MODES: dict[str, Callable[[], contextlib.AbstractContextManager[object]]] = {
    "bare": contextlib.nullcontext,
    "bare again": contextlib.nullcontext,
    "history": history,
    "tensorblame": recording,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here. `make bench` runs this on the simulator.")

    added: dict[str, list[float]] = {name: [] for name in MODES if name != "bare"}
    for _ in range(options.rounds):
        times = {}
        for name, mode in MODES.items():
            with mode():
                times[name] = nanoseconds_per_pair(options.depth)
        for name, results in added.items():
            results.append(times[name] - times["bare"])

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, depth {options.depth}")
    medians = {name: statistics.median(results) for name, results in added.items()}
    for name, median in medians.items():
        print(f"  {name:<12} {median:8.0f} ns added to a pair")
    ratio = medians["tensorblame"] / medians["history"]
    print(f"  tensorblame / history = {ratio:.3f} (target: at most {TARGET_RATIO})")
    return ratio > TARGET_RATIO


if __name__ == "__main__":
    sys.exit(main())
