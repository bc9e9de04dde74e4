"""The answers of `tensorblame fit` beside the truth, on the simulator.

With no arguments it takes the scripts in fit_scripts, each on two cards and under a memory
fraction. With `FOLDER --env BATCH` it takes scripts that read BATCH, STEPS and LIMIT_MIB.
Each case is described on standard error.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from fit_jobs import (
    ROOT,
    SCRIPTS,
    STEPS,
    WHOLE_CARD_MIB,
    Job,
    Truth,
    on_simulator,
    preload,
    run_forked,
)
from harness import apart, row

from tensorblame.record.probe.guard import LIBRARY as GUARD

KNOBS = {
    "finetune.py": "--batch-size",
    "forecast.py": "--batch-size",
    "classify.py": "--image-size",
    "language_model.py": "--seq-len",
    "translate.py": "--batch-size",
    "tag_frames.py": "--batch-size",
}
CARDS_AND_CAPS = ((WHOLE_CARD_MIB, None), (WHOLE_CARD_MIB, 850), (700, None))
CAPS_FOR_A_FOLDER = (640, 800, 960)
FIT_WITH_FORKED_PROBES = ROOT / "tests/programs/fit/forking.py"


class Score(NamedTuple):
    truth: int
    largest: int | None
    probes: int
    recommended_runs: bool | None  # None if no value was recommended


def jobs_for(options: argparse.Namespace) -> list[Job]:
    if options.folder:
        scripts = sorted(options.folder.resolve().glob("*.py"))
        jobs = [
            Job(script, options.env, cap_mib=cap)
            for script in scripts
            if options.env in script.read_text()
            for cap in CAPS_FOR_A_FOLDER
        ]
    else:
        jobs = [Job(SCRIPTS / n, k, *limit) for n, k in KNOBS.items() for limit in CARDS_AND_CAPS]
    return [job for job in jobs if not options.only or job.script.stem in options.only]


def answer_of_fit(job: Job) -> tuple[dict, str]:
    """Its JSON, which is empty if it gave none, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.json")
        words, variables = job.fit_command("--no-remedies", "--json", str(path))
        ending = run_forked([str(FIT_WITH_FORKED_PROBES), *words], variables, folder)
        if left := set(os.listdir(folder)) - {path.name}:
            print(f"{job}: fit left {', '.join(sorted(left))} behind", file=sys.stderr)
        return json.loads(path.read_text()) if path.exists() else {}, ending.output


def score(job: Job, is_verbose: bool) -> Score:
    truth = Truth(job)
    truth.largest()
    answer, output = answer_of_fit(job)
    largest, recommended = answer.get("largest"), answer.get("recommended")
    recommended_runs = truth.runs(recommended) if recommended else None
    if largest:  # a failure that it predicts may lie below those that the search met
        truth.runs(largest + 1)
    result = Score(truth.largest(), largest, len(answer.get("probes", ())), recommended_runs)
    fate = {True: "runs", False: "FAILS", None: "was not run"}[recommended_runs]
    print(
        f"{job}: truth {result.truth}, fit {largest} ({answer.get('basis')}) in {result.probes} "
        f"probes; the recommended {recommended} {fate}",
        file=sys.stderr,
    )
    if is_verbose or not answer:
        print(output, file=sys.stderr)
    return result


def score_script(jobs: list[Job], is_verbose: bool) -> list[Score]:
    preload(jobs[0].script)
    return [score(job, is_verbose) for job in jobs]


def score_this_card(options: argparse.Namespace) -> None:
    import torch._dynamo  # noqa: F401

    jobs = [job for job in jobs_for(options) if job.card_mib == options.card]
    for _, of_script in itertools.groupby(jobs, lambda job: job.script):
        for result in apart(score_script, list(of_script), options.verbose):
            print(json.dumps(result), flush=True)


def print_rows(scores: list[Score], scripts: int) -> None:
    count = len(scores)
    exact = sum(s.largest == s.truth for s in scores)
    errors = [s.largest / max(s.truth, 1) - 1 for s in scores if s.largest is not None]
    close = sum(abs(error) <= 0.15 for error in errors)
    worst = max(errors, key=abs, default=0)
    probes = [s.probes for s in scores]
    tried = [s.recommended_runs for s in scores if s.recommended_runs is not None]
    work = f"`fit` on {scripts} scripts at 3 limits, simulated"
    row(
        f"{work}: answers not exact", f"{count - exact} of {count}", "", "10%", exact >= 0.9 * count
    )
    off = f"{count - close} of {count}; the worst is {worst:+.1%}"
    row("The same: answers unknown or over 15% off", off, "", "0", close == count)
    row("The same: probes", f"{min(probes)} to {max(probes)}", "", "5", max(probes) <= 5)
    work = f"The same: recommended values that fail within {STEPS} steps"
    row(work, f"{tried.count(False)} of {len(tried)}", "", "0", all(tried))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--env", default="BATCH", help="the knob of the folder's scripts")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="scripts, without .py")
    parser.add_argument("--verbose", action="store_true", help="show what fit printed")
    parser.add_argument("--card", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.card:
        score_this_card(options)
        return
    if not (jobs := jobs_for(options)):
        parser.error("there is no such script")
    scores = []
    # A forked probe cannot load the guard. Outside a probe, it does nothing.
    guarded = {**os.environ, "LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {GUARD}"}
    for card in dict.fromkeys(job.card_mib for job in jobs):  # a process has one size of card
        command = on_simulator(card, __file__, "--card", str(card), *sys.argv[1:])
        lines = subprocess.check_output(command, text=True, env=guarded).splitlines()
        scores += [Score(*json.loads(line)) for line in lines]
    print_rows(scores, len({job.script for job in jobs}))
    if not all(score.probes for score in scores):
        sys.exit("In some cases fit could not run, so these figures say nothing of its accuracy.")


if __name__ == "__main__":
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    main()
