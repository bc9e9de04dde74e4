"""How long `explain` takes over large logs, beside reading and splitting them in Python."""

import itertools
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import IS_TRIAL, row

MIB = 1 << 20
Log = Callable[[random.Random], Iterator[str]]
PEER = "import sys\nfor line in open(sys.argv[1], 'rb'): b'out of memory' in line"


def error(chance: random.Random, prefix: str = "") -> str:
    used, cached = chance.uniform(70, 77), chance.uniform(100, 900)
    lines = (
        "Traceback (most recent call last):",
        '  File "/srv/train.py", line 212, in step',
        "    loss = model(**batch).loss",
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {chance.uniform(3, 9):.2f} "
        f"GiB. GPU 0 has a total capacity of 79.15 GiB of which {78 - used:.2f} GiB is free. "
        f"Including non-PyTorch memory, this process has {used + 1.15:.2f} GiB memory in use. Of "
        f"the allocated memory {used:.2f} GiB is allocated by PyTorch, and {cached:.2f} MiB is "
        "reserved by PyTorch but unallocated. If reserved but unallocated memory is large try "
        "setting PYTORCH_ALLOC_CONF=expandable_segments:True to avoid fragmentation.",
    )
    return "".join(f"{prefix}{line}\n" for line in lines)


def training(chance: random.Random) -> Iterator[str]:
    """A coloured logger's lines, the Trainer's, and a progress bar."""
    for step in itertools.count():
        clock = f"{step // 3600 % 24:02}:{step // 60 % 60:02}:{step % 60:02}"
        yield (
            f"[rank{step % 8}]: \x1b[32m2025-03-14 {clock},{step % 1000:03}\x1b[0m \x1b[1mINFO"
            f"\x1b[0m step {step} loss {chance.random():.4f} tokens/s {chance.randrange(9999)}\n"
        )
        yield f"{ {'loss': chance.random(), 'grad_norm': chance.random(), 'epoch': step / 1e4} }\n"
        bar = "█" * (step // 999 % 10) + chance.choice("▏▎▍▌▋▊▉")
        times = f"[{clock}<9:10:11, 3.{step % 97}it/s]"
        yield f"\r{step // 99 % 100:3}%|{bar:<10}| {step}/999999 {times}"


def prose(chance: random.Random) -> Iterator[str]:
    """Generated samples, in which no line is like another."""
    letters = "etaoinshrdlucmfwyp"
    words = ["".join(chance.choices(letters, k=chance.randint(2, 8))) for _ in range(5000)]
    while True:
        yield f"sample: {' '.join(chance.choices(words, k=20))}.\n"


def dense(chance: random.Random) -> Iterator[str]:
    """An error with figures of its own in every twenty lines."""
    steps = training(chance)
    for number in itertools.count():
        yield "".join(itertools.islice(steps, 16)) + "\n" + error(chance, f"[rank{number % 8}]: ")


def write(path: Path, log: Log, size: int) -> None:
    """Past 20 MiB it begins again, which is far more than `explain` remembers."""
    chance, text = random.Random(0), bytearray()
    for lines in log(chance):
        text += lines.encode()
        if len(text) >= min(size, 20 * MIB):
            break
    with path.open("wb") as file:
        file.writelines([text] * max(round(size / len(text)), 1))
        file.write(f"\n{error(chance)}".encode())


def cpu_seconds(*arguments: object) -> tuple[float, str]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, arguments)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, said


def main() -> None:
    logs = (
        ("1 GiB of training lines, one error at the end", training, 1024, 5),
        ("100 MiB of prose that never repeats", prose, 100, None),
        ("20 MiB with a new error in every 20 lines", dense, 20, 2),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        for name, log, mib, target in logs:
            write(path, log, MIB if IS_TRIAL else mib * MIB)
            ours, said = cpu_seconds("-m", "tensorblame", "explain", path)
            assert "OUT OF MEMORY" in said, said
            peer = f"a Python loop that seeks one phrase {cpu_seconds('-c', PEER, path)[0]:.1f} s"
            aim = (f"{target} s", ours <= target) if target else ()
            row(f"`explain` on {name}", f"{ours:.1f} s", peer, *aim)


if __name__ == "__main__":
    main()
