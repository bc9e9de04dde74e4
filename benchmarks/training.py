"""How much slower a whole training step runs under each recorder.

`--cuda` uses the GPU or the simulator. `--instructions` also counts those, which takes minutes.
"""

import contextlib
import functools
import importlib.util
import math
import os
import sys
from collections.abc import Callable, Iterator

import harness
import instructions
import torch
import torch._dynamo  # the first optimizer imports it, which would be done in every child
from harness import Mode, Times, Work, median_ratio, paired_times, row, usual_ratio
from torch import nn

Example = Callable[[], tuple[nn.Module, torch.Tensor]]


def linear_stack() -> tuple[nn.Module, torch.Tensor]:
    return nn.Sequential(*(nn.Linear(64, 64) for _ in range(8))), torch.randn(32, 64)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return nn.TransformerEncoder(layer, 2), torch.randn(8, 64, 128)


FIRST_STEPS = 12  # their scans are left out here, and are part of whole_job.py
# The example, the steps in a burst, and the target.
WORKS: dict[str, tuple[Example, int, float]] = {
    "8 x Linear(64), batch 32": (linear_stack, 10, 1.03),
    "2-layer transformer, d=128, 8 x 64 tokens": (transformer, 1, 1.01),
}


def training(example: Example, steps: int, device: str) -> Work:
    torch.manual_seed(0)
    model, batch = (part.to(device) for part in example())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

    def work() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    return work


@contextlib.contextmanager
def recording_without_scans() -> Iterator[None]:
    """Valgrind's own memory grows, which would set scans off."""
    from tensorblame.extension import core
    from tensorblame.record.scan.schedule import NEVER

    with harness.recording():
        core.watch(*NEVER)
        yield


@contextlib.contextmanager
def recording_without_cupti() -> Iterator[None]:
    os.environ["TENSORBLAME_NO_CUPTI"] = "1"  # each mode has a process of its own
    with harness.recording():
        yield


def figure(times: Times) -> str:
    noise = abs(median_ratio(times, "bare again") - 1)
    return (
        f"{median_ratio(times, 'ours'):.3f}x (noise {noise:.3f}), and "
        f"{usual_ratio(times, 'ours'):.3f}x between scans and checks"
    )


def on_cpu() -> None:
    harness.stay_on_one_core()
    counts = instructions.counts_of(__file__) if "--instructions" in sys.argv else {}
    peers: dict[str, Mode] = {"torch.profiler": harness.profiler}
    if importlib.util.find_spec("memray"):
        peers["memray"] = harness.memray_tracker
    for name, (example, steps, target) in WORKS.items():
        prepare = functools.partial(training, example, steps, "cpu")
        times = paired_times(
            prepare,
            {"ours": harness.recording, **peers},
            sets=3,
            rounds=60,
            warm_up=math.ceil(FIRST_STEPS / steps),
        )
        ratio, ours = median_ratio(times, "ours"), figure(times)
        if f"{name}/ours" in counts:
            ours += f"; {counts[f'{name}/ours'] / counts[f'{name}/bare']:.4f}x the instructions"
        others = ", ".join(f"{peer} {median_ratio(times, peer):.2f}x" for peer in peers)
        row(f"Adam step, {name}", ours, others, f"{target}x", ratio <= target)


def with_cuda() -> None:
    peers: dict[str, Mode] = {"torch.profiler": harness.profiler, "history": harness.history}
    variants: dict[str, Mode] = {
        "with GPU times": lambda: harness.recording(full=True),
        "without kernels": lambda: harness.recording(kernels=False),
        "without CUPTI": recording_without_cupti,
    }
    where, sets = "GPU", 1
    if harness.IS_SIMULATED:
        harness.stay_on_one_core()
        where, sets = "simulator", 3
        variants = variants if harness.IS_TRIAL else {}  # they would time the simulator's CUPTI
    for name, (example, _, _) in WORKS.items():
        prepare = functools.partial(training, example, 1 if harness.IS_TRIAL else 12, "cuda")
        modes = {"ours": harness.recording, **variants, **peers}
        times = paired_times(prepare, modes, sets=sets, rounds=20)
        ours = [figure(times), *(f"{median_ratio(times, mode):.3f}x {mode}" for mode in variants)]
        others = ", ".join(f"{peer} {median_ratio(times, peer):.2f}x" for peer in peers)
        row(f"Adam step on the {where}, {name}", "; ".join(ours), others)


def main() -> None:
    torch.set_num_threads(1)
    if sys.argv[1:2] == ["--count"]:
        modes = {"bare": contextlib.nullcontext, "ours": recording_without_scans}
        # Valgrind would take a quarter of an hour over the transformer's arithmetic.
        name, (example, steps, _) = next(iter(WORKS.items()))
        prepare = functools.partial(training, example, steps, "cpu")
        instructions.count(sys.argv[2], name, prepare, modes)
    elif "--cuda" in sys.argv:
        with_cuda()
    else:
        on_cpu()


if __name__ == "__main__":
    main()
