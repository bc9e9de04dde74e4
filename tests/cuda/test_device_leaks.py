"""Leaks and model faults on a CUDA device."""

import ctypes

import pytest
import torch
from torch import nn

import tensorblame
from programs import leaks
from support import MIB, device, only_problem, problems, record, source_of

pytestmark = pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS")


@pytest.mark.parametrize("name", leaks.LEAKS)
def test_leak_is_named_and_its_fix_is_clean(name):
    leaks.check(name, "cuda")


def test_growth_outside_pytorch_has_its_line():
    runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}")
    pointers = [ctypes.c_void_p() for _ in range(leaks.STEPS)]

    def program():
        model = leaks.network("cuda")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for pointer in pointers:
            leaks.train(model, optimizer, "cuda")
            runtime.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(2 * MIB))  # allocates

    report = record(program)
    assert not any(map(runtime.cudaFree, pointers))
    finding = only_problem(report)
    assert (finding.kind, finding.device, finding.holder) == ("outside-pytorch", "cuda:0", None)
    assert finding.bytes_per_step == 2 * MIB
    assert source_of(finding.allocated_at[0]).endswith("# allocates")
    assert device(report, "cuda:0").accounts_at_end.outside_pytorch >= leaks.STEPS * 2 * MIB


def test_pinned_growth_has_a_holder():
    def program():
        model, staged = leaks.network("cuda"), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(leaks.STEPS):
            leaks.train(model, optimizer, "cuda")
            staged.append(torch.empty(MIB, dtype=torch.uint8, pin_memory=True))

    finding = only_problem(record(program))
    assert (finding.kind, finding.holder, finding.bytes_per_step) == ("host-heap", "staged[*]", MIB)


def data_parallel(layer, steps):
    model = nn.DataParallel(layer.cuda(), device_ids=[0, torch.cuda.device_count() - 1])
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 1024)).mean().backward()  # calls
        optimizer.step()


def test_replicas_that_outlive_their_step(two_devices):
    def program(fixed):
        layer, shapes = nn.Linear(1024, 1024, bias=False), {}
        layer.register_forward_hook(lambda module, *_: shapes.update({fixed or module: None}))
        data_parallel(layer, leaks.STEPS)

    finding = only_problem(record(program, False))
    assert (finding.kind, finding.device) == ("replica-retained", "cuda:1")
    assert (finding.holder, finding.bytes_per_step) == ("shapes.keys()[*].weight", 4 * MIB)
    assert problems(record(program, True)) == []


def test_why_the_first_device_holds_more(two_devices):
    report = record(data_parallel, nn.Linear(1024, 4096, bias=False), 10)
    (note,) = report.findings
    assert (note.kind, note.device) == ("device-imbalance", "cuda:0")
    assert "optimizer state +32.0 MiB" in note.summary
    second = device(report, "cuda:1").peak
    assert second.categories["replicas"] == 16 * MIB
    assert [source_of(at).endswith("# calls") for at in second.lines] == [True]


class Gated(nn.Module):
    def __init__(self, container):
        super().__init__()
        self.first = nn.Parameter(torch.ones(1))  # so that the move is seen half done
        self.gate = nn.Parameter(torch.ones(1024))
        self.gates = container([self.gate])

    def forward(self, x):
        return (x + 1) * self.gates[0]


def test_aliases_in_a_list_are_named_before_a_replica_fails(capsys):
    def program():
        try:
            data_parallel(Gated(list), 10)
        except RuntimeError as error:
            assert "replica 1" in str(error)
        (warning,) = capsys.readouterr().err.splitlines()
        assert warning.startswith("tensorblame: Gated.gates keeps parameters in a plain list")
        assert "in every DataParallel replica they stay on cuda:0" in warning

    finding = only_problem(record(program))
    assert (finding.kind, finding.holder) == ("unregistered-parameter", "Gated.gates")
    assert "nn.ParameterList" in finding.fix
    assert problems(record(data_parallel, Gated(nn.ParameterList), 10)) == []


def test_layers_left_on_the_cpu_are_named_before_the_first_forward(capsys):
    def program():
        model = leaks.Tower("cpu", fixed=False).cuda()
        assert (
            "Tower.floors keeps modules in a plain list, so they were left on cpu"
            in capsys.readouterr().err
        )
        del model

    assert only_problem(record(program)).holder == "Tower.floors"


def test_device_tensors_in_a_list():
    class Masked(nn.Linear):
        def __init__(self):
            super().__init__(1024, 4)
            self.masks = [torch.ones(1024, device="cuda")]

    finding = only_problem(record(lambda: data_parallel(Masked(), 10)))
    assert (finding.holder, finding.bytes) == ("Masked.masks", 4096)
    assert "register_buffer" in finding.fix


def test_holders_tells_held_memory_from_cached():
    kept = torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
    torch.empty(256 * MIB, dtype=torch.uint8, device="cuda")
    found = tensorblame.holders()
    assert (found[0].holder, found[0].device, found[0].bytes) == ("kept", "cuda:0", len(kept))
    cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    assert f"{cached / MIB:.1f} MiB  cuda:0  free, but cached" in repr(found)
