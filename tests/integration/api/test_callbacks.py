"""The callbacks under the real Trainer and Lightning, by what TensorBoard's own reader finds."""

import json
import re
from collections import defaultdict

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from programs.api import callbacks
from programs.api.callbacks import EVALUATED_ROWS, LARGE_ROWS, LARGE_STEP, ROWS, STEPS, WIDTH
from support import MIB, python

WEIGHTS = 3 * WIDTH * WIDTH * 4
FIRST_STEP = {"trainer": 1, "lightning": 0}  # as each numbers its own logs

each_framework = pytest.mark.parametrize("framework", FIRST_STEP)


class Job:
    def __init__(self, folder, status):
        self.folder, self.stderr = folder, (folder / "stderr").read_text()
        assert int((folder / "status").read_text()) == status, self.stderr
        self.scalars = defaultdict(dict)
        for file in folder.rglob("events.out.*"):
            events = EventAccumulator(str(file)).Reload()
            for tag in events.Tags()["scalars"]:
                self.scalars[tag] |= {event.step: event.value for event in events.Scalars(tag)}

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def memory(self, phase):
        """By step, the bytes under each name, but for those that are 0."""
        by_step = defaultdict(dict)
        for tag, values in self.scalars.items():
            group, _, name = tag.rpartition("/")
            for step, mib in values.items():
                if group == f"{phase}/memory_mib" and mib:
                    by_step[step][name.replace("_", " ")] = round(mib * MIB)
        return dict(sorted(by_step.items()))


@pytest.fixture(scope="module")
def job(launcher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("callbacks")
    launcher.run(folder, callbacks.all_jobs, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    return lambda framework, name, status=0: Job(folder / f"{framework}-{name}", status)


def near(count):
    """Losses and counters take a few bytes, and the state of the random numbers 5 KiB."""
    return pytest.approx(count, abs=1 << 14)


@each_framework
def test_each_steps_peak_reaches_tensorboard_and_agrees_with_the_report(job, framework):
    ran, first = job(framework, "profiled"), FIRST_STEP[framework]
    report, logged = ran.json("report"), list(ran.memory("train").items())
    assert (report["verdict"], report["steps"], report["step_source"]) == (
        "healthy",
        STEPS,
        "marks",
    )
    assert ran.stderr.count("no leak found") == 1
    assert [step for step, _ in logged] == list(range(first, first + STEPS))
    assert logged[0][1].keys() == {"peak"}  # no scan has told the weights from the rest yet

    (cpu,) = report["devices"]
    large = logged[LARGE_STEP - 1][1]
    assert large == pytest.approx({"peak": cpu["peak_bytes"], **cpu["peak"]["categories"]}, abs=4)
    assert large["saved activations"] >= 3 * LARGE_ROWS * WIDTH * 4
    for _, figures in logged[1:]:
        assert figures["peak"] * 2 == near(sum(figures.values()))
        assert (figures["parameters"], figures["optimizer state"]) == (WEIGHTS, near(2 * WEIGHTS))

    # A step that is lower than the run's peak is split just as well.
    assert logged[LARGE_STEP][1] == pytest.approx(logged[LARGE_STEP - 4][1], abs=1 << 14)
    assert logged[LARGE_STEP][1]["saved activations"] >= 3 * ROWS * WIDTH * 4


@each_framework
def test_evaluation_is_logged_apart(job, framework):
    ran, first = job(framework, "profiled"), FIRST_STEP[framework]
    evaluated, trained = ran.memory("eval"), ran.memory("train")
    assert list(evaluated) == [first + 3, first + 7, first + 11]
    for figures in evaluated.values():  # the input, and a layer's input, product and output
        assert "saved activations" not in figures
        assert figures["peak"] - figures.get("gradients", 0) == near(
            3 * WEIGHTS + 4 * EVALUATED_ROWS * WIDTH * 4
        )
    assert trained[first + 4]["peak"] == near(trained[first + 5]["peak"])
    assert trained[first + 4]["peak"] < evaluated[first + 3]["peak"]


@each_framework
def test_the_job_is_that_of_the_bare_trainer(job, framework):
    def own_scalars(ran):
        tags = (tag for tag in ran.scalars if not re.search("memory|time|second", tag))
        return {tag: ran.scalars[tag] for tag in tags}

    bare, ours = job(framework, "bare"), job(framework, "profiled")
    assert ours.json("results") == bare.json("results")
    assert own_scalars(ours) == own_scalars(bare) != {}
    assert "memory_mib" not in (ours.folder / "stdout").read_text()


@each_framework
def test_alone_and_given_twice_it_reports_once_and_loses_no_peak_between_logs(job, framework):
    ran, first = job(framework, "alone"), FIRST_STEP[framework]
    assert ran.stderr.count(f"OK  no leak found in {STEPS} steps") == 1
    assert ran.json("results")["weights"] == job(framework, "bare").json("results")["weights"]
    logged, each = ran.memory("train"), job(framework, "profiled").memory("train")
    assert list(logged) == [first + 6, first + STEPS - 1]
    assert logged[first + STEPS - 1] == pytest.approx(each[first + LARGE_STEP - 1], abs=1 << 14)


@each_framework
def test_alone_it_reports_running_out_of_memory(job, framework):
    stderr = job(framework, "fails", status=1).stderr
    assert stderr.count("OUT OF MEMORY") == 1
    assert f"in step {LARGE_STEP}" in stderr and "can't allocate memory" in stderr


def test_ranks_that_run_follows_use_its_recordings(job):
    ran = job("lightning", "ranks")
    report = ran.json("report")
    assert report["verdict"] == "healthy" and ran.stderr.count("no leak found") == 1
    assert [rank["steps"] for rank in report["ranks"]] == [STEPS, STEPS]
    assert report["step_source"] == "marks"
    large = ran.memory("train")[LARGE_STEP - 1]
    assert large["peak"] == report["ranks"][0]["peak_bytes"]
    assert large["gradient buckets"] == near(WEIGHTS)


def test_a_loggers_fault_costs_one_warning(job):
    assert job("lightning", "fails", status=1).stderr.count("gave up logging memory") == 1


def test_no_framework_is_imported_unasked():
    imports = "import sys, tensorblame.api, tensorblame.callbacks.lightning_hooks"
    found = python("-c", f"{imports}; print(*sys.modules)").stdout.split()
    assert "tensorblame.callbacks.monitor" in found
    assert not {"torch", "transformers", "lightning", "pytorch_lightning"} & {*found}
