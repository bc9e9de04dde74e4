"""How much each kind of recording asks of CUPTI, and that its report says so."""

import json
import sys
import types

import pytest
import torch

import tensorblame
from support import MIB, device, record, traced
from tensorblame.record.torch_api import gpu as torch_gpu

KERNELS, MEMORY, POOLS = 10, 49, 50


def train(steps, launches=20, at_step=lambda: None):
    weight = torch.ones(9, device="cuda", requires_grad=True)
    optimizer, tensor = torch.optim.SGD([weight], lr=0), torch.ones(9, device="cuda")
    for _ in range(steps):
        for _ in range(launches):
            tensor.sin_()
        optimizer.step()
        at_step()
    torch.cuda.synchronize()


def about_times(report):
    return [limit for limit in report.limits if limit.startswith("GPU times cover")]


def kernel(found, name):
    return next(each for each in found.kernels if name in each.name)


def test_every_launch_is_counted_but_only_the_first_steps_are_timed():
    report = record(train, 200)
    found = device(report, "cuda:0")
    assert kernel(found, "sin").launches == 200 * 20
    assert 32 * 20 <= found.timed_launches < 40 * 20
    (limit,) = about_times(report)
    assert f" {found.timed_launches:,} of the {found.kernel_launches:,} launches" in limit
    assert not [limit for limit in report.limits if "no GPU time" in limit or "no line" in limit]


@pytest.mark.parametrize(("steps", "full"), [(200, True), (20, False)])
def test_a_full_or_a_short_run_is_timed_whole(steps, full):
    report = record(train, steps, full=full)
    found = device(report, "cuda:0")
    assert (found.timed_launches, about_times(report)) == (found.kernel_launches, [])


def test_a_long_set_up_does_not_take_the_window_from_training():
    def program():
        tensor = torch.ones(9, device="cuda")
        for _ in range(70_000):
            tensor.neg_()
        train(100)

    found = device(record(program), "cuda:0")
    assert kernel(found, "sin").gpu_time_ns > 0
    assert 50_000 + 30 * 20 < found.timed_launches < 52_000


@pytest.mark.simulator
def test_the_times_are_those_of_the_launches_that_are_said_to_be_timed(oracle):
    enabled = []
    report = record(train, 200, 20, lambda: enabled.append(oracle.activity_is_enabled(KERNELS)))
    found = device(report, "cuda:0")
    assert sum(each.gpu_time_ns for each in found.kernels) / 2000 == pytest.approx(
        found.timed_launches, abs=1
    )
    assert all(enabled[:32]) and not any(enabled[40:])


@pytest.mark.simulator
def test_the_post_mortem_takes_no_activity_records(oracle):
    def program():
        train(2)
        enabled.extend(filter(oracle.activity_is_enabled, range(128)))

    enabled = []
    usage = traced(program, kernels=False, is_silent=True).info.usage["cuda:0"]
    assert (enabled, usage.driver_pools, usage.outside is None) == ([], None, False)


@pytest.mark.parametrize("full", [False, True])
def test_tensors_are_recorded_with_cupti_left_out(monkeypatch, full):
    def program():
        for _ in range(12):
            kept.append(torch.ones(MIB, device="cuda"))

    monkeypatch.setenv("TENSORBLAME_NO_CUPTI", "1")
    kept = []
    report = record(program, full=full)
    found = device(report, "cuda:0")
    assert (report.findings[0].holder, found.live_bytes > 0) == ("kept[*]", True)
    assert (found.kernel_launches, found.accounts_at_end.outside_pytorch) == (None, None)
    assert [limit for limit in report.limits if "TENSORBLAME_NO_CUPTI is set" in limit]


@pytest.mark.simulator
def test_cupti_gets_no_call_when_left_out_and_none_with_the_gil(oracle, monkeypatch):
    before = oracle.cupti_calls()
    record(train, 3)
    after = oracle.cupti_calls()
    assert (after.all > before.all, after.with_gil) == (True, before.with_gil)
    monkeypatch.setenv("TENSORBLAME_NO_CUPTI", "1")
    record(train, 3)
    assert oracle.cupti_calls() == after


def test_a_pytorch_for_cuda_11_is_told_that_its_cupti_is_unsupported(monkeypatch):
    monkeypatch.setattr(torch_gpu, "cuda_major", lambda: 11)
    report = record(train, 12)
    assert "Only the CUPTI of CUDA 12 and later is supported" in " ".join(report.limits)
    assert device(report, "cuda:0").peak_bytes > 0


@pytest.mark.simulator
@pytest.mark.parametrize("config", ["cupti_monitor", json.dumps({"backend": "cupti_monitor"})])
def test_the_profilers_own_cupti_back_end_finds_the_subscription_free(oracle, monkeypatch, config):
    """Its observer needs a newer CUPTI than the simulator's, so one that only looks stands in."""

    class Looked(Exception):
        pass

    def observer(**_):
        raise Looked(oracle.has_subscriber())

    if not hasattr(torch.profiler.profile(), "_use_cupti_monitor"):
        pytest.skip("this PyTorch has no such back end")
    stand_in = types.SimpleNamespace(ProfilerObserver=observer)
    monkeypatch.setitem(sys.modules, "torch.profiler._cupti.observers.profiler", stand_in)
    settings = torch.profiler._ExperimentalConfig(custom_profiler_config=config)
    with tensorblame.profile() as run:
        assert oracle.has_subscriber()
        with pytest.raises(Looked, match="False"):
            torch.profiler.profile(experimental_config=settings).start()
    assert "not recorded once torch.profiler has started" in " ".join(run.report().limits)
