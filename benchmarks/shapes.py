"""What the hooks for shapes, autograd nodes and a model's inputs add to a recording."""

import contextlib
import functools
import itertools
from collections.abc import Iterator

import harness
import torch
import training
from harness import Prepare, Work, paired_times, row

PAIRS = 5000


@contextlib.contextmanager
def recording_without_shapes() -> Iterator[None]:
    from tensorblame.record.torch_api import hooks

    hooks.install_shape_hooks = lambda: None  # each mode has a process of its own
    with harness.recording():
        yield


def pairs(lengths: range) -> Work:
    shapes = itertools.cycle([(2, length, 2) for length in lengths])

    def work() -> None:
        for shape in itertools.islice(shapes, PAIRS):
            torch.empty(shape, dtype=torch.uint8)

    return work


def main() -> None:
    torch.set_num_threads(1)
    harness.stay_on_one_core()
    works: dict[str, Prepare] = {
        "a CPU pair": functools.partial(pairs, range(1, 5)),
        "a CPU pair, of 100,000 shapes in turn": functools.partial(pairs, range(1, 100_001)),
    }
    for name, (example, steps, _) in training.WORKS.items():
        works[f"an Adam step, {name}"] = functools.partial(training.training, example, steps, "cpu")
    modes = {"ours": harness.recording, "without": recording_without_shapes}
    for name, prepare in works.items():
        times = paired_times(prepare, modes, sets=5, rounds=15)
        ratio, noise = (
            harness.usual_ratio(times, one, other)
            for one, other in (("ours", "without"), ("bare again", "bare"))
        )
        figure = f"{ratio:.3f}x a recording without (noise {abs(noise - 1):.3f})"
        if "pair" in name:
            added = harness.median_added(times, "ours", "without") / PAIRS
            row(f"Shapes in {name}", f"{figure}, or {added:.0f} ns")
        else:
            row(f"Shapes in {name}", figure, "", "1.01x", ratio <= 1.01)


if __name__ == "__main__":
    main()
