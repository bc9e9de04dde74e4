"""Each kind of leak on the CPU, and what only the host can leak."""

import inspect
import itertools
import json
import queue
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from programs import leaks
from programs.diagnose import healthy, host_leaks
from support import MIB, only_problem, problems, record, source_of, traced
from tensorblame.diagnose.rules import diagnose


@pytest.mark.parametrize("name", leaks.LEAKS)
def test_leak_is_named_and_its_fix_is_clean(name):
    leaks.check(name, "cpu")


def test_the_storing_statement_is_shown():
    finding = only_problem(record(leaks.logged_metric, "cpu", False))
    assert finding.stored_at.source == 'logger.series["probe"].append(probe)'
    assert finding.allocated_at[0].module == "Sequential.1"
    assert "logger is a local of logged_metric() in leaks.py" in finding.holder_details


def test_no_storing_statement_is_guessed_when_several_could_be():
    def program():
        twice = []
        for step in range(leaks.STEPS):
            block = torch.ones(MIB // 4)
            if step < 0:
                twice.append(block * 2)
            twice.append(block)

    finding = only_problem(record(program))
    assert (finding.holder, finding.stored_at) == ("twice[*]", None)


def test_a_second_holder_is_listed_and_nothing_is_promised():
    def program():
        recent, archive = [], {}
        for step in range(leaks.STEPS):
            archive[step] = torch.ones(MIB // 4)
            recent.append(archive[step])

    finding = only_problem(record(program))
    assert {finding.holder, *finding.also_held_by} == {"recent[*]", "archive[*]"}
    assert finding.freed_bytes == 0


def test_memory_with_no_python_holder_is_unexplained():
    def program():
        in_cpp = torch._C.ScriptList([torch.ones(1)])
        for _ in range(leaks.STEPS):
            in_cpp.append(torch.ones(MIB // 4))

    finding = only_problem(record(program))
    assert (finding.kind, finding.holder, finding.bytes_per_step) == ("unexplained", None, MIB)


def test_a_leak_in_training_shows_behind_a_quiet_test_loop():
    def program():
        model, kept = leaks.network("cpu"), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(leaks.STEPS):
            leaks.train(model, optimizer, "cpu")
            kept.append(torch.ones(MIB // 4))
        for _ in range(3 * leaks.STEPS):
            model(leaks.batch("cpu"))

    finding = only_problem(record(program))
    assert (finding.holder, finding.bytes_per_step) == ("kept[*]", MIB)


def test_a_leak_once_an_epoch_has_its_mean_rate():
    def program():
        model, snapshots = leaks.network("cpu"), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for step in range(85):
            leaks.train(model, optimizer, "cpu")
            if step % 10 == 0:
                snapshots.append(torch.ones(MIB // 4))

    finding = only_problem(record(program))
    assert (finding.holder, finding.bytes_per_step) == ("snapshots[*]", round(MIB / 10))


def test_validation_with_graphs_shows_though_each_epoch_frees_them():
    def program():
        model = leaks.network("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(3):
            total = 0
            for _ in range(10):
                leaks.train(model, optimizer, "cpu")
            for _ in range(30):
                total += model(leaks.batch("cpu")).mean()

    assert only_problem(record(program)).holder == "total.grad_fn"


def test_a_numpy_alias_pins_its_tensor():
    def program():
        firsts = {}
        for step in range(leaks.STEPS):
            firsts[f"item-{step}"] = torch.ones(256, 1024).numpy()[0]

    finding = only_problem(record(program))
    assert (finding.kind, finding.holder) == ("view-pins-storage", "firsts['item-*'].base.base")
    assert ".copy()" in finding.fix


def test_an_average_updated_in_place_with_autograd_on():
    def program():
        model, average = leaks.network("cpu"), leaks.network("cpu").requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(leaks.STEPS):
            leaks.train(model, optimizer, "cpu")
            for mean, parameter in zip(average.parameters(), model.parameters(), strict=True):
                mean.mul_(0.9).add_(parameter, alpha=0.1)

    finding = problems(record(program))[0]
    assert (finding.kind, finding.holder[:11]) == ("graph-retained", "average[*].")
    assert "under torch.no_grad()" in finding.fix


def test_a_bound_does_not_excuse_ever_more_threads():
    done = threading.Event()

    def prefetch(is_full):
        ready = queue.Queue(maxsize=2)
        for _ in range(ready.maxsize):
            ready.put(torch.ones(MIB // 4))
        is_full.set()
        done.wait()

    def program():
        model = leaks.network("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(leaks.STEPS):
            leaks.train(model, optimizer, "cpu")
            threading.Thread(target=prefetch, args=[is_full := threading.Event()]).start()
            is_full.wait()
        done.set()

    finding = only_problem(record(program))
    assert (finding.holder, finding.bytes_per_step) == ("<thread prefetch>.ready.queue[*]", 2 * MIB)
    assert "thread.join()" in finding.fix


def test_itertools_cycle_is_named():
    def program():
        forever = itertools.cycle(torch.ones(MIB // 4) for _ in range(100))
        for _ in range(leaks.STEPS):
            next(forever).sum()

    assert "forever is an itertools.cycle" in only_problem(record(program)).fix


def test_layers_in_a_plain_list():
    finding = only_problem(record(leaks.layers_in_a_list, "cpu", False))
    assert (finding.kind, finding.holder) == ("unregistered-parameter", "Tower.floors")
    assert finding.bytes == 3 * 2 * (8 * 8 + 8) * 4
    assert "nn.ModuleList" in finding.fix
    assert "neither trains them" in finding.summary
    assert any(source_of(at).endswith("# allocates") for at in finding.allocated_at)
    assert record(leaks.layers_in_a_list, "cpu", True).findings == ()


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4)
        self.gains = {"early": (nn.Parameter(torch.ones(4)),)}
        self.lstm.owner = [self]
        self.frozen = [nn.Linear(4, 4).requires_grad_(False)]

    def forward(self, x):
        return self.lstm(self.frozen[0](x))[0] * self.gains["early"][0]


def test_nested_containers_count_and_deliberate_lists_do_not():
    def program():
        model = Nested()
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(10):
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()

    report = record(program)
    found = [(finding.holder, finding.severity) for finding in report.findings]
    assert found == [("Nested.gains", "problem"), ("Nested.frozen", "note")]
    assert "nn.ParameterDict" in report.findings[0].fix


# The host's figures are those of a whole process, so each of these has its own.


@pytest.mark.parametrize(
    ("program", "depth", "kind", "holder", "part", "per_step"),
    [
        (host_leaks.summed_losses, 1, "graph-retained", "total.grad_fn", "autograd nodes", None),
        (host_leaks.kept_losses, 1, "graph-retained", "kept[*].grad_fn", "autograd nodes", None),
        (host_leaks.summed_losses, 200, "graph-retained", "total.grad_fn", "autograd nodes", None),
        (host_leaks.kept_arrays, 1, "host-heap", "kept[*]", "NumPy arrays", MIB),
        (host_leaks.kept_bytes, 1, "host-heap", "kept[*]", "Python obj", MIB),
    ],
)
def test_host_growth_has_a_holder(json_report_on, program, depth, kind, holder, part, per_step):
    statement = inspect.getsource(program).splitlines()[-1].strip()
    report = json_report_on(program, depth)
    (finding,) = report["findings"]
    assert (finding["severity"], finding["kind"], finding["holder"]) == ("problem", kind, holder)
    assert part in finding["summary"]
    assert finding["stored_at"]["source"] == statement
    assert per_step is None or finding["allocated_at"][0]["source"] == statement
    assert per_step is None or finding["bytes_per_step"] == pytest.approx(per_step, rel=0.05)


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        (host_leaks.file_in_memory, "problem"),
        (host_leaks.an_array_in_each_of_two_epochs, "unknown"),
    ],
)
def test_host_growth_that_is_hidden_or_rare(json_report_on, program, verdict):
    report = json_report_on(program)
    assert (report["verdict"], report["findings"][0]["holder"][:4]) == (verdict, "kept")


@pytest.mark.parametrize("steps", [4, 6])
def test_host_growth_that_begins_too_late_for_three_scans_is_not_healthy(json_report_on, steps):
    report = json_report_on(host_leaks.in_the_last_steps, steps)
    assert report["verdict"] != "healthy" and report["findings"][0]["bytes"] >= 40 * MIB


def test_a_heap_that_cannot_be_read_is_named(monkeypatch):
    monkeypatch.setattr("tensorblame.record.scan.heap_gauge._LONGEST_MALLOC_QUERY", 0)
    assert any("malloc does not tell" in limit for limit in record(healthy.training).limits)


@pytest.mark.parametrize(("kind", "first_step"), [("malloc", 0), ("malloc", 120), ("python", 0)])
def test_host_growth_that_fits_in_freed_memory(json_report_on, kind, first_step):
    report = json_report_on(host_leaks.in_freed_memory, kind, first_step)
    assert (report["verdict"], report["findings"][0]["holder"][:4]) == ("problem", "kept")


@pytest.mark.parametrize(("epochs", "verdict"), [(1, "unknown"), (8, "healthy")])
def test_a_running_loss_that_is_reset_after_the_last_scan(json_report_on, epochs, verdict):
    assert json_report_on(host_leaks.loss_of_each_epoch, epochs)["verdict"] == verdict


def test_host_growth_in_native_code_has_no_holder(json_report_on):
    report = json_report_on(host_leaks.native_copies)
    (finding,) = report["findings"]
    assert (finding["kind"], finding["holder"]) == ("host-heap", None)
    assert "native code" in finding["summary"]
    assert "strdup" in finding["allocated_at"][0]["source"]
    assert "ONEDNN" not in finding["fix"]
    assert finding["bytes_per_step"] == pytest.approx(MIB, rel=0.1)


def test_forked_workers_that_copy_a_dataset(json_report_on):
    report = json_report_on(host_leaks.forked_workers)
    assert [(f["kind"], f["holder"]) for f in report["findings"]] == [("host-heap", "data.names")]
    assert report["host"]["workers"] > 4 * MIB


def test_workers_of_a_fork_server_are_seen_and_not_said_to_copy(launch):
    (finding,) = json.loads(launch(host_leaks.workers_of_a_fork_server).stdout)["findings"]
    assert (finding["undecided"], finding["holder"]) == (
        True,
        None,
    )
    assert finding["bytes_per_step"] == pytest.approx(4 * MIB, rel=0.3)


def test_arrays_that_are_given_back_are_no_problem():
    def program():
        model, kept = leaks.network("cpu"), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for step in range(120):
            leaks.train(model, optimizer, "cpu")
            kept = [*kept, np.ones(1 << 16)] if step % 40 else []

    assert problems(record(program)) == []


def test_threads_are_blamed_though_the_last_two_scans_differ_by_one():
    done = threading.Event()

    def wait_with(block):
        started.release()
        done.wait()

    def program():
        optimizer = torch.optim.SGD(leaks.network("cpu").parameters(), lr=0)
        for step in range(15):
            if step in (0, 3, 4, 7, 12):
                threading.Thread(target=wait_with, args=[torch.ones(4 * MIB)]).start()
                started.acquire()
            optimizer.step()

    started = threading.Semaphore(0)
    try:
        trace = traced(program)
    finally:
        done.set()
    by_tenth = replace(trace, scans=[scan for scan in trace.scans if scan.step <= 11])
    assert "thread.join()" in diagnose(by_tenth).findings[0].fix
