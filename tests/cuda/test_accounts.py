"""Recorded bytes and launches against PyTorch's counters and the simulator's."""

import inspect

import pytest
import torch
from torch import nn

from programs import leaks
from programs.cuda import accounts
from support import MIB, device, record, run_program, source_of, traced
from tensorblame.model.trace import Pool

pytestmark = pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS")


def workload(kept):
    model = nn.DataParallel(nn.Sequential(nn.Linear(300, 700), nn.GELU(), nn.Linear(700, 9)).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    for rows in (10, 3001, 200):
        optimizer.zero_grad()
        model(torch.ones(rows, 300)).sum().backward()
        optimizer.step()
    # DataParallel starts threads only for several devices, and this does so on one.
    nn.parallel.parallel_apply([nn.Tanh()] * 2, [torch.ones(9, device="cuda")] * 2, devices=[0, 0])
    side = torch.ones(MIB, device="cuda")
    side.record_stream(torch.cuda.Stream())
    kept += [model, optimizer]
    for index in range(torch.cuda.device_count()):
        torch.cuda.synchronize(index)


def test_live_and_peak_bytes_equal_pytorchs_on_every_device():
    indexes = range(torch.cuda.device_count())
    kept = [[torch.ones(777, device=index) for index in indexes]]
    for index in indexes:
        torch.cuda.reset_peak_memory_stats(index)
    report = record(workload, kept)
    for index in indexes:
        found = device(report, f"cuda:{index}")
        assert found.live_bytes == torch.cuda.memory_allocated(index) > 0
        assert found.peak_bytes == torch.cuda.max_memory_allocated(index) > found.live_bytes
        assert sum(found.peak.categories.values()) == found.peak_bytes
    assert not [limit for limit in report.limits if "not reliable" in limit]


@pytest.mark.simulator
def test_cuptis_records_agree_with_its_callbacks():
    assert not [limit for limit in record(workload, []).limits if "warm-up" not in limit]


def test_blocks_of_autograd_and_dataparallel_threads_carry_the_users_line():
    sites = [site for site in traced(workload, []).sites if site.space.pool is Pool.CUDA_TENSORS]
    stacks = [[frame.function for frame in site.frames()] for site in sites]
    stacks = [stack for stack in stacks if stack != [""]]  # made before the recording
    assert all("workload" in stack for stack in stacks)
    assert any("_worker" in stack for stack in stacks)
    assert any(stack[0] == "_engine_run_backward" for stack in stacks)


def test_a_dataparallel_inside_another_does_not_deepen_stacks_without_end(two_devices):
    class Busy(nn.Module):
        def forward(self, inputs):
            for _ in range(30):
                inputs = inputs.tanh()
            return inputs

    model = nn.DataParallel(nn.Sequential(nn.Tanh(), nn.DataParallel(Busy(), device_ids=[0])))
    trace = traced(model, torch.empty(4, 9, device="cuda"))
    outside = len(inspect.stack(0))
    assert max(len([*site.frames()]) for site in trace.sites) < outside + 40


def test_kernels_are_listed_by_line_and_module():
    def program():
        model, inputs = nn.Sequential(nn.Identity(), nn.Tanh()), torch.empty(99, device="cuda")
        for _ in range(7):
            model(inputs)  # launches
        torch.cuda.synchronize()

    (kernel,) = device(record(program), "cuda:0").kernels
    assert (kernel.launches, kernel.module, len(kernel.streams)) == (7, "Sequential.*", 1)
    assert "at::native::" in kernel.name and "tanh" in kernel.name
    assert source_of(kernel.launched_at).endswith("# launches")
    assert kernel.gpu_time_ns > 0
    without = device(record(program, kernels=False), "cuda:0")
    assert (without.kernel_launches, without.kernels, without.peak_bytes > 0) == (None, (), True)


def kept_on_device():
    leaks.collected_outputs("cuda", False)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("function", "result", "lost"),
    [
        ("cuptiSubscribe", 39, "Driver allocations and kernel launches were not recorded"),
        ("cuptiSubscribe", 12, "Driver allocations and kernel launches were not recorded"),
        ("cuptiSubscribe", 15, "Driver allocations and kernel launches were not recorded"),
        ("cuptiSubscribe", 999, "Driver allocations and kernel launches were not recorded"),
        ("cuptiEnableCallback", 1, "Driver allocations and kernel launches were not recorded"),
        ("cuptiActivityEnable", 14, "CUPTI"),
    ],
)
def test_tensors_are_profiled_when_cupti_refuses(oracle, function, result, lost):
    oracle.refuse(function, result)
    try:
        report = record(kept_on_device)
    finally:
        oracle.refuse(function, 0)
    assert report.findings[0].holder == "outputs[*]"
    assert [limit[: len(lost)] for limit in report.limits] == [lost]
    assert report.host.pinned == (0 if function == "cuptiActivityEnable" else None)


@pytest.mark.simulator
def test_dropped_records_are_reported(oracle):
    report = record(lambda: (oracle.drop_records(5), kept_on_device()))
    assert "CUPTI dropped 5 activity records" in report.limits[0]


def test_torch_profiler_during_and_after_a_recording(launch):
    done = launch(accounts.with_torch_profiler)
    assert done.stdout == "kept[*] 2 2\n", done.stderr
    assert "are not recorded once torch.profiler has started" in done.stderr


def test_run_starts_cuda_no_earlier_than_the_script(tmp_path):
    done, report = run_program(tmp_path, accounts.hides_the_devices_late)
    assert (done.returncode, [found["name"] for found in report["devices"]]) == (0, ["cpu"])


@pytest.mark.parametrize("index", [0, 1])
def test_no_other_device_gets_a_context_or_becomes_current(launch, two_devices, index):
    done = launch(accounts.on_one_device, index)
    assert done.stdout == f"cuda:{index} {index}\nFalse\n", done.stderr
