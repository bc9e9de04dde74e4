"""What a report may claim: no OK for what it could not see, and no cause that it did not see."""

import gc

import numpy as np
import pytest
import torch

import leaks
import tensorblame
from support import MIB, only_problem, record, stop_scanning, traced
from tensorblame.diagnose.rules import diagnose
from tensorblame.live import scanner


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
    assert (report.verdict, "11 passes are too few" in "".join(report.limits)) == (verdict, keeps)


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
    assert str(error) in oom.details[0]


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
