"""What a report may claim: no OK for what it could not see, and no cause that it did not see."""

import gc
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

import tensorblame
from programs import leaks
from support import MIB, PROGRAMS, only_problem, problems, record, stop_scanning, traced
from tensorblame.diagnose.rules import diagnose
from tensorblame.extension import core
from tensorblame.model.sources import Sources
from tensorblame.record.scan import scanner


def training(steps, after_step=lambda loss: None):
    model = leaks.network("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(steps):
        loss = model(leaks.batch("cpu")).sum()
        loss.backward()
        optimizer.step()
        after_step(loss)
    return model


def keeps_arrays(steps):
    arrays = []
    training(steps, lambda _: arrays.append(np.ones(5 * MIB)))


def keeps_nodes(steps):
    total = torch.zeros(())
    training(steps, total.add_)


@pytest.mark.parametrize("program", [keeps_arrays, keeps_nodes])
def test_a_host_leak_is_unknown_until_it_is_found(program):
    assert [record(program, steps).verdict for steps in (9, 10)] == ["unknown", "problem"]


@pytest.mark.parametrize(("keeps", "verdict"), [(True, "unknown"), (False, "healthy")])
def test_a_last_loop_that_is_too_short_to_judge(keeps, verdict):
    def program():
        model, outputs = training(20), []
        for _ in range(11):
            outputs.append(model(leaks.batch("cpu")))
            del outputs[: 0 if keeps else -1]

    report = record(program)
    assert (report.verdict, [finding.undecided for finding in report.findings]) == (
        verdict,
        [True] * keeps,
    )


@pytest.mark.parametrize(
    ("copies", "verdict"), [(range(5, 40, 10), "problem"), ((3, 6), "healthy")]
)
def test_a_copy_for_each_of_a_few_epochs(copies, verdict):
    kept, steps = [], iter(range(40))

    def after_step(_):
        if next(steps) in copies:
            kept.append(torch.ones(4 * MIB))

    report = record(training, 40, after_step)
    assert report.verdict == verdict
    assert "inputs" not in list(report.devices[0].peak.categories)[:1]


def test_a_failure_at_the_start_gets_no_advice_on_steps():
    assert ended_by(lambda _: 1 / 0).limits == (
        "With 0 steps, a leak cannot be told from warm-up.",
    )


def test_a_run_whose_scans_failed_is_not_healthy(monkeypatch):
    monkeypatch.setattr(scanner, "walk_heap", lambda *_, **__: 1 / 0)
    assert diagnose(traced(training, 12)).verdict == "unknown"


def ended_by(program):
    gc.collect()
    with pytest.raises((Exception, SystemExit)), tensorblame.profile() as run:
        program(run)
    return run.report()


@pytest.mark.parametrize("ending", [ValueError, SystemExit])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_error_that_ends_a_run_is_not_the_holder(ending, is_wrapped):
    """Only the scan at the end sees the growth."""

    def work(run):
        kept = []
        for _ in range(12):
            kept.append(torch.ones(MIB))
            run.step()
            stop_scanning()
        raise ending

    def wrapper(run):
        try:
            work(run)
        except ending as error:
            raise KeyError from error

    finding = only_problem(ended_by(wrapper if is_wrapped else work))
    assert (finding.kind, finding.holder) == ("container-growth", "kept[*]")
    assert finding.holder_details[0] == "kept is a local of work() in test_verdicts.py"
    assert finding.also_held_by == ()


def test_numpy_runs_out_of_host_memory():
    def program(_):
        weights = torch.ones(40 * MIB)
        return weights, np.ones(1 << 55)

    oom = ended_by(program).oom
    assert (oom.cause, oom.device) == ("host-memory", "cpu")
    assert oom.details[-1].startswith("largest holders: weights 160.0 MiB")


class DevicePoolError(MemoryError):
    """As CuPy's is."""


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
        RuntimeError("the database is out of memory"),
        DevicePoolError("Out of memory allocating 536,870,912 bytes"),
    ],
)
def test_an_error_about_other_memory_is_not_put_on_the_host(error):
    def program(_):
        with pytest.raises(RuntimeError):
            torch.empty(1 << 55)
        raise error

    oom = ended_by(program).oom
    assert (oom.cause, oom.device, oom.requested_bytes) == ("unknown", None, None)
    assert str(error).replace("database", "...") in oom.details[0]


@pytest.mark.parametrize(("rows", "verdict"), [(4096, "problem"), (1024, "healthy")])
def test_a_checkpoint_is_told_with_or_without_the_source(tmp_path, rows, verdict):
    """It is a plain dict. The smaller one is no copy of the model, but only a part."""

    def program():
        model = torch.nn.ModuleList(
            [torch.nn.Linear(512, n, bias=False) for n in (rows, 4200 - rows)]
        )
        weights = torch.load(tmp_path / "weights.pt", weights_only=True)
        model.load_state_dict(weights, strict=False)
        training(12)

    torch.save({"0.weight": torch.ones(rows, 512)}, tmp_path / "weights.pt")
    trace = traced(program)
    without = replace(trace, sources=Sources({}))
    assert [diagnose(each).verdict for each in (trace, without)] == [verdict] * 2


def test_a_needed_retain_graph_does_not_displace_the_fix():
    def program():
        model, history = leaks.network("cpu"), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(12):
            outputs = model(leaks.batch("cpu"))
            outputs.sum().backward(retain_graph=True)
            outputs.mean().backward()
            optimizer.step()
            score = model(leaks.batch("cpu")).sum()
            history.append(score)

    fix = only_problem(record(program)).fix
    assert fix.startswith("Each tensor in history keeps its graph alive. Store score.detach()")


@pytest.mark.parametrize("lengths", [(3, 2, 1, 4, 1, 4, 1, 5, 2, 6, 1, 4), range(10, 40)])
def test_episodes_that_are_longer_at_each_scan(lengths):
    def program():
        policy = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(policy.parameters(), lr=0)
        scores = []
        for length in lengths:
            for _ in range(length):
                scores.append(policy(torch.ones(4)))
            sum(scores).backward()
            optimizer.step()
            scores.clear()

    assert problems(record(program)) == []


def test_a_view_is_not_blamed_for_its_neighbour():
    outputs = []

    def after_step(_):
        outputs.append({"first": torch.ones(MIB + 1)[0], "image": torch.ones(MIB)})

    fix = only_problem(record(training, 12, after_step)).fix
    assert "is a view that keeps 4.0 MiB" in fix
    assert "outputs[*]['image'] grows as well" in fix


def test_a_view_that_a_hook_stores():
    def probe(_, __, output):
        firsts.append(output[0, 0].detach())

    def program():
        model = torch.nn.Linear(8, 256)
        model.register_forward_hook(probe)
        for _ in range(12):
            model(torch.ones(1024, 8))

    firsts = []
    finding = only_problem(record(program))
    assert finding.kind == "hook"
    assert finding.fix.endswith("keeps 1.0 MiB alive. Store output[0, 0].detach().clone().")


def test_a_limit_on_address_space_is_named(json_report_on):
    oom = json_report_on(PROGRAMS / "diagnose/address_space_limit.py", status=1)["oom"]
    assert (oom["cause"], oom["summary"].endswith("of address space")) == ("host-memory", True)


def sorted_by_length():
    rows = [torch.ones(length, 256) for length in range(20, 80, 2) for _ in range(16)]
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "padded": (pad(rows[start : start + 16], True) for start in range(0, len(rows), 16)),
        "loaded": torch.utils.data.DataLoader(rows, batch_size=16),
    }


@pytest.mark.parametrize("source", ["padded", "loaded"])
def test_batches_that_grow_while_the_models_work_does_not(source):
    def program(batches):
        model = torch.nn.Linear(256, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for batch in batches:
            model(batch.mean(1)).sum().backward()
            optimizer.step()

    assert record(program, sorted_by_length()[source]).verdict == "healthy"


@pytest.mark.parametrize(("steps", "every"), [(44, 10), (17, 12)])
def test_a_list_that_is_cleared_now_and_then(steps, every):
    kept, count = [], itertools.count(1)

    def after_step(loss):
        kept.extend([loss, torch.ones(MIB)] if every == 10 else [loss])
        if next(count) % every == 0:
            kept.clear()

    assert record(training, steps, after_step).verdict == "healthy"


def test_validation_between_epochs_does_not_end_the_scans():
    def program():
        model, curve = torch.nn.Linear(8, 1), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(6):
            for _ in range(10):
                curve.append(model(torch.ones(8)).sum())
                curve[-1].backward()
                optimizer.step()
            with torch.no_grad():
                for _ in range(20):
                    model(torch.ones(8))

    assert only_problem(record(program)).holder == "curve[*].grad_fn"


@pytest.mark.parametrize("learns", [False, True])
def test_marked_steps_are_not_taken_for_an_optimizers(learns):
    @tensorblame.step
    def step(model):
        loss = sum(floor(torch.ones(8)).sum() for floor in model.floors)
        if learns:
            loss.backward()

    def program():
        model = leaks.Tower("cpu", False)
        for _ in range(12):
            step(model)

    report = record(program)
    (finding,) = [found for found in report.findings if found.kind == "unregistered-parameter"]
    assert "optimizer" not in finding.summary
    assert problems(report) == [finding] * learns


def test_another_call_that_waits_for_an_event_does_not_empty_a_local():
    def train(steps):
        kept = []
        for _ in range(steps):
            kept.append(torch.ones(MIB // 4))
            core.mark_step()
        return len(kept)

    def program():
        best = 0
        for _ in range(1):
            score = train(30)
            if score < best:
                train(1)
            best = max(best, score)

    assert only_problem(record(program)).holder == "kept[*]"
