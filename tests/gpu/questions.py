"""Asks a GPU what NVIDIA's documents leave open about CUPTI, and prints the answers.

It needs one GPU, torch and a C compiler, and no network. It fails if there is no GPU, or if an
experiment crashes or hangs; an unwelcome answer is still an answer.
"""

import os
import runpy
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
HARNESS_FOLDER = HERE.parent / "support/cupti"
IS_SIMULATED = "libgpusim.so" in Path("/proc/self/maps").read_text()
SECONDS_IN_ALL, SECONDS_EACH = (330, 180) if IS_SIMULATED else (110, 60)
HAS_GPU = "import torch; raise SystemExit(not torch.cuda.is_available())"
SIMULATED = (
    "These answers are the SIMULATOR'S. They show that this script works, and say nothing about "
    "a GPU or the real CUPTI."
)


class Experiment(NamedTuple):
    function: str  # in experiments.py
    allocator: str = ""


COST = Experiment("cost_and_restart")
ALLOCATORS = ("backend:native", "expandable_segments:True", "backend:cudaMallocAsync")
QUESTIONS = {
    "Do driver callbacks fire for cuBLAS, cuDNN and NCCL allocations and launches, with nonzero "
    "correlation ids, when no API activity kind is on?": [Experiment("libraries")],
    "What happens to our records when newer Kineto (torch.profiler) starts, and does Kineto work "
    "after we unsubscribe?": [
        Experiment("profiler_during_recording"),
        Experiment("profiler_after_recording"),
    ],
    "Which callbacks do expandable segments, cudaMallocAsync and graph capture produce, and does "
    "MEMORY2 report them?": [Experiment("allocator", setting) for setting in ALLOCATORS],
    "What is the cost per launch, with and without activity? Does a stop and restart still deliver "
    "records? Do kernel records take device memory?": [COST],
    "Do the kernel offsets hold in CUPTI 13.3 and 13.4?": [Experiment("kernel_offsets")],
}


class Outcome(NamedTuple):
    lines: list[str]
    failure: str | None


def run(experiment, harness, deadline):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_ALLOC_CONF")}
    paths = [str(HARNESS_FOLDER), *filter(None, [os.getenv("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    if experiment.allocator:
        environment["PYTORCH_CUDA_ALLOC_CONF"] = experiment.allocator
    command = [sys.executable, HERE / "experiments.py", harness, experiment.function]
    seconds = min(SECONDS_EACH, max(deadline - time.monotonic(), 0))
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        return Outcome(lines_of(error.stdout), f"it had not finished after {seconds:.0f} seconds")
    ending = " ".join([f"it ended with status {done.returncode}.", *lines_of(done.stderr)[-3:]])
    return Outcome(lines_of(done.stdout), ending if done.returncode else None)


def lines_of(output):
    return (output or b"").decode(errors="replace").splitlines()


def show(text, indent=""):
    print(textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=" " * len(indent)))


def run_all(harness, deadline):
    others = [each for group in QUESTIONS.values() for each in group if each is not COST]
    outcomes = {COST: run(COST, harness, deadline)}  # alone, because it takes times
    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        found = pool.map(lambda experiment: run(experiment, harness, deadline), others)
        return outcomes | dict(zip(others, found, strict=True))


def main():
    deadline = time.monotonic() + SECONDS_IN_ALL
    with tempfile.TemporaryDirectory() as folder:
        build = runpy.run_path(str(HARNESS_FOLDER / "cupti_harness.py"))["build"]
        harness = build(folder, HERE / "probe.c")
        machine = run(Experiment("describe_machine"), harness, deadline)
        if machine.failure:
            if subprocess.run([sys.executable, "-c", HAS_GPU], capture_output=True).returncode:
                show("There is no GPU that torch can use here, so no question was asked.")
            else:
                show(f"There is a GPU, but the first experiment failed: {machine.failure}")
            return 1
        show(" ".join([*machine.lines, *[SIMULATED] * IS_SIMULATED]))
        sys.stdout.flush()
        outcomes = run_all(harness, deadline)
    bullet = "   - (simulator) " if IS_SIMULATED else "   - "
    for number, (question, experiments) in enumerate(QUESTIONS.items(), 1):
        print()
        show(question, f"{number}. ")
        for experiment in experiments:
            lines, failure = outcomes[experiment]
            for line in lines:
                show(line, bullet)
            if failure:
                name = " ".join(experiment).strip()
                show(f"cannot be settled here: {name} FAILED: {failure}", bullet)
    return int(any(outcome.failure for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
