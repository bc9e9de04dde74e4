"""What the post-mortem says of a step that is too large. Each test applies the first piece of
advice, and the job must then run. Sizes are given for 1 GiB, and scaled to the device."""

import contextlib
import copy
import gc
import re

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint_sequential

from support import MIB, PROGRAMS, record
from support.failing import SCALE, UNIT, deep, postmortem
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.record.torch_api.optimizers import copies_during_step
from tensorblame.units import size

pytestmark = [
    pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS"),
    pytest.mark.usefixtures("keep_traces"),
]


def parts(oom):
    return {part.name: part.bytes for part in oom.fixed_parts}


class Weight(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(UNIT, device="cuda", dtype=dtype))

    def forward(self, total):
        return total + self.weight.square().sum()


class Weights(nn.Sequential):
    """Parameters of 4 MiB each, and nothing that scales."""

    def __init__(self, mib, dtype=None):
        super().__init__(*(Weight(dtype) for _ in range(mib // 4)))

    def forward(self):
        return super().forward(0)


def train_weights(mib, make_optimizer, dtype=None):
    model = Weights(mib, dtype=dtype)
    optimizer = make_optimizer(model.parameters())
    for _ in range(2):
        model().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_no_batch_fits_and_each_change_that_is_offered_does():
    oom = postmortem(train_weights, 320, torch.optim.AdamW)
    assert (oom.cause, oom.stage, oom.step) == ("capacity", "optimizer", 1)
    assert oom.summary.startswith("no batch can fit")
    assert oom.fixed_bytes == pytest.approx(4 * 320 * UNIT, rel=0.03)
    assert "SGD without momentum" in oom.advice[0]
    assert "bfloat16" in oom.advice[1]
    assert "A smaller batch will not help." in oom.advice
    train_weights(320, lambda weights: torch.optim.SGD(weights, lr=0))
    gc.collect()
    torch.cuda.empty_cache()
    train_weights(320, torch.optim.AdamW, torch.bfloat16)


def test_only_the_optimizers_temporaries_do_not_fit():
    oom = postmortem(train_weights, 220, torch.optim.AdamW)
    assert "the optimizer's step needs" in oom.summary
    assert oom.advice[0].startswith("Pass fused=True to AdamW")
    train_weights(220, lambda weights: torch.optim.AdamW(weights, fused=True))


OPTIMIZERS = [
    *((name, {}) for name in ("Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "ASGD", "NAdam")),
    *((name, {}) for name in ("RAdam", "RMSprop", "Rprop", "SGD")),
    ("Adam", {"amsgrad": True}),
    ("RMSprop", {"momentum": 0.9, "centered": True}),
    ("SGD", {"momentum": 0.9}),
]


def test_the_state_that_is_foretold_is_what_optimizers_then_make():
    # Each has a size of its own, so that two errors cannot cancel.
    weights = [nn.Parameter(torch.empty(n << 16, device="cuda")) for n in range(1, 15)]
    frozen = torch.empty(MIB, device="cuda")
    optimizers = [
        getattr(torch.optim, name)([own, frozen], lr=0.1, **options)
        for own, (name, options) in zip(weights, OPTIMIZERS, strict=True)
    ]
    oom = postmortem(lambda: torch.empty(2000 * UNIT, device="cuda"))
    for own, optimizer in zip(weights, optimizers, strict=True):
        own.grad = torch.zeros_like(own)
        optimizer.step()
    states = (state for optimizer in optimizers for state in optimizer.state.values())
    made = [t.nbytes for state in states for t in state.values() if torch.is_tensor(t) and t.dim()]
    (foretold,) = (count for name, count in parts(oom).items() if name.endswith(" state"))
    assert foretold == pytest.approx(sum(made), abs=4096)
    assert parts(oom)["gradients"] == sum(own.nbytes for own in weights)


def test_weight_decay_takes_a_copy_in_the_step_of_sgd():
    options = {"lr": 0, "momentum": 0.9, "weight_decay": 0.1}
    oom = postmortem(train_weights, 280, lambda weights: torch.optim.SGD(weights, **options))
    assert "the optimizer's step needs" in oom.summary
    assert oom.advice[0].startswith("Pass foreach=False to SGD")
    train_weights(280, lambda weights: torch.optim.SGD(weights, foreach=False, **options))


@pytest.mark.parametrize("decay", [0, 0.1])
def test_the_temporaries_that_are_foretold_are_what_a_step_then_takes(decay):
    foretold, taken = [], []
    for name, options in OPTIMIZERS:
        weights = [nn.Parameter(torch.empty(MIB // 8, device="cuda")) for _ in range(8)]
        decayed = {} if name == "Rprop" else {"weight_decay": decay}
        optimizer = getattr(torch.optim, name)(weights, lr=0.1, **options, **decayed)
        for own in weights:
            own.grad = torch.zeros_like(own)
        optimizer.step()
        torch.cuda.reset_peak_memory_stats()
        optimizer.step()
        extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        taken.append((name, round(extra / (4 * MIB))))
        foretold.append((name, copies_during_step(type(optimizer), optimizer.param_groups[0])))
    assert foretold == taken


class Sign(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {})

    def step(self):
        for weights in self.param_groups[0]["params"]:
            self.state[weights].setdefault("mean", torch.zeros_like(weights))


def test_an_unknown_optimizers_state_is_extrapolated_or_else_unknown():
    assert postmortem(train_weights, 400, Sign).fixed_bytes == pytest.approx(1200 * UNIT, rel=0.03)
    early = postmortem(train_weights, 600, Sign)
    assert (early.stage, early.fixed_bytes) == ("backward", None)
    assert early.summary.startswith("no batch can fit")


@pytest.mark.simulator  # each copy passes through the host, which a large device would outgrow
def test_a_model_that_does_not_fit_as_it_is_moved():
    def program(dtype):
        model = nn.Module()
        for index in range(12):  # views, as the host need not have so much
            model.register_parameter(f"w{index}", nn.Parameter(torch.empty(1).expand(25 * UNIT)))
        return model.to("cuda", dtype)

    oom = postmortem(program, torch.float32)
    assert (oom.cause, oom.stage, oom.step, oom.fixed_bytes) == ("capacity", "set-up", None, None)
    assert parts(oom)["parameters"] == 1200 * UNIT
    assert oom.advice[0].startswith("Convert the model to bfloat16")
    program(torch.bfloat16)


def test_the_first_model_is_still_held_when_the_second_is_built():
    def program(keeps_first):
        first = Weights(600)
        first()
        first = first if keeps_first else None
        return nn.Sequential(*(nn.Linear(1024, 25 * 1024 * SCALE, device="cuda") for _ in range(6)))

    oom = postmortem(program, True)
    assert oom.advice[0].startswith(
        f"The device holds {size(600 * UNIT)} of parameters in Weights."
    )
    program(False)


def train(model, batches, forward=lambda model, batch: model(batch)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    for rows in batches:
        forward(model, torch.empty(rows * SCALE, 512, device="cuda")).mean().backward()
        optimizer.step()


def test_how_far_a_first_step_got_and_what_the_rest_would_take():
    oom = postmortem(lambda: train(deep(60), [16384]))
    assert (oom.cause, oom.step, oom.usual_peak_bytes) == ("capacity", 1, None)
    assert oom.in_evaluation is False
    weights = 60 * 513 * 512 * 4
    assert [parts(oom)[name] for name in ("parameters", "gradients", "SGD state")] == [weights] * 3
    layer = int(re.search(r"reached layer (\d+) of 60 in Sequential", " ".join(oom.details))[1])
    assert sum(part.bytes for part in oom.batch_parts) == pytest.approx(
        (layer + 1) * 32 * UNIT, abs=40 * UNIT
    )
    need = float(re.search(r"needs at least ([\d.]+) GiB", oom.summary)[1])
    assert need == pytest.approx(61 * SCALE / 32 + weights / (1 << 30), rel=0.05)
    assert oom.advice[0].startswith("Use a smaller batch")
    assert "torch.utils.checkpoint" in oom.advice[1]
    train(deep(60), [4096] * 2)
    gc.collect()
    train(deep(60), [16384] * 2, lambda *both: checkpoint_sequential(both[0], 8, both[1], False))


def test_one_long_batch_is_compared_with_those_before_it():
    oom = postmortem(lambda: train(deep(12), [2048, 8192, 4096, 1024, 65536]))
    assert (oom.cause, oom.step) == ("capacity", 5)
    (given,) = oom.inputs
    assert (given.shape, given.largest_before) == ((65536 * SCALE, 512), (8192 * SCALE, 512))
    assert f"within [{8192 * SCALE}, 512]" in oom.advice[0]
    usual = record(lambda: train(deep(12), [2048, 8192, 4096, 1024, 8192])).devices[0].peak_bytes
    assert oom.usual_peak_bytes == pytest.approx(usual, rel=0.1)


def test_a_batch_that_was_refused_is_not_said_to_have_run():
    def program():
        model = deep(12)
        train(model, [2048] * 3)
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            train(model, [60000])
        train(model, [1024, 65536])

    assert f"within [{2048 * SCALE}, 512]" in postmortem(program).advice[0]


def test_a_batch_is_not_blamed_for_being_larger_than_one_that_never_trained():
    def program():
        model = deep(12)
        with torch.no_grad():
            model(torch.empty(60000 * SCALE, 512, device="cuda"))
        train(model, [65536])

    oom = postmortem(program)
    assert "larger than any" not in oom.summary
    assert oom.advice[0].startswith("Use a smaller batch, with")


@pytest.mark.parametrize(("rows", "in_evaluation"), [(16384, False), (200_000, None)])
def test_a_frozen_teacher_is_neither_an_evaluation_nor_left_over(rows, in_evaluation):
    """With the larger batch it is the teacher that fails."""

    def program():
        student = deep(60)
        teacher = copy.deepcopy(student).requires_grad_(False).eval()

        def forward(model, batch):
            with torch.no_grad():
                target = teacher(batch)
            return model(batch) - target

        train(student, [rows], forward)

    oom = postmortem(program)
    assert oom.in_evaluation is in_evaluation
    assert oom.advice[0].startswith("Use a smaller batch, with")


class Attention(nn.Module):
    def forward(self, x):
        return (x @ x.mT).softmax(-1) @ x


def test_checkpointing_comes_second_where_one_layer_alone_may_be_too_large():
    def program(tokens):
        layers = nn.Sequential(*(Attention() for _ in range(12)))
        layers(torch.empty(1, SCALE, tokens, 8, device="cuda", requires_grad=True)).sum().backward()

    advice = postmortem(program, 9216).advice
    assert advice[0].startswith("The batch has one sample already")
    assert "torch.utils.checkpoint" in advice[1]
    program(2048)


def test_a_batch_of_one_is_not_to_be_made_smaller():
    oom = postmortem(lambda: train(deep(60), [16384], lambda model, batch: model(batch[None])))
    assert "torch.utils.checkpoint" in oom.advice[0]
    assert not any("smaller batch" in advice for advice in oom.advice)


def test_evaluation_with_autograd_on():
    def program(has_grad):
        model = deep(12)
        train(model, [1024] * 3)
        with torch.set_grad_enabled(has_grad):
            model.eval()(torch.empty(65536 * SCALE, 512, device="cuda"))

    oom = postmortem(program, True)
    assert (oom.cause, oom.in_evaluation) == ("capacity", True)
    assert oom.advice[0].startswith("Run this under torch.no_grad()")
    program(False)


def test_a_data_set_on_the_device_is_told_from_the_step():
    def program(device):
        data = torch.empty(800 * UNIT, dtype=torch.uint8, device=device)
        train(deep(12), [16384])
        return data

    assert "keep them on the CPU" in postmortem(program, "cuda").advice[0]
    program("meta")


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("depth", "sizes", "cause"),
    [
        (102, [6.5, 6.5, 6.5, 7], "fragmentation"),
        (180, [2, 2, 2, 7], "capacity"),
        (180, [7], "capacity"),
    ],
    ids=["like earlier steps", "a long batch", "a first step"],
)
def test_fragmentation_only_if_curing_it_is_enough(allocator_settings, depth, sizes, cause):
    """Each dies with much cached: a segment of 20 MiB takes three blocks of 6.5, but two of 7."""

    def program():
        model = nn.Sequential(*(nn.Tanh() for _ in range(depth)))
        weight = torch.ones(1, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0)
        for mib in sizes:
            model(weight.expand(int(mib * MIB / 4)).clone()).mean().backward()
            optimizer.step()

    oom = postmortem(program)
    assert float(re.search(r"cached ([\d.]+) MiB", " ".join(oom.details))[1]) > 100
    assert oom.cause == cause
    assert ("expandable_segments:True" in oom.advice[0]) == (cause == "fragmentation")
    allocator_settings("expandable_segments:True", "expandable_segments:False")
    is_cured = cause == "fragmentation"
    with contextlib.nullcontext() if is_cured else pytest.raises(torch.cuda.OutOfMemoryError):
        program()


def test_replicas_with_unequal_work(two_devices):
    def program(samples):
        model = nn.DataParallel(deep(8), device_ids=[0, 1])
        for _ in range(3):
            model(torch.empty(samples, 4096, 512, device="cuda")).mean().backward()

    (note,) = record(program, 3).findings
    assert (note.kind, note.fix.startswith("The replicas get unequal work")) == (
        "device-imbalance",
        True,
    )
    assert not any("unequal" in finding.fix for finding in record(program, 4).findings)


@pytest.mark.parametrize("has_grad", [True, False])
def test_the_grad_mode_of_a_call_on_replica_threads(json_report_on, has_grad):
    """It has a process of its own, as the threads' workspaces would stay."""
    oom = json_report_on(PROGRAMS / "cuda/replica_threads.py", has_grad, status=1)["oom"]
    assert (oom["cause"], oom["in_evaluation"]) == ("capacity", not has_grad)
    assert read_trace("run.tbt").info.call_at_refusal.has_grad == has_grad


def test_a_call_without_autograd_inside_a_training_step_is_no_evaluation():
    def program():
        model = deep(4)
        loss = model(torch.empty(4096 * SCALE, 512, device="cuda")).sum()
        with torch.no_grad():
            target = model(torch.empty(300_000 * SCALE, 512, device="cuda"))
        return loss, target

    assert postmortem(program).in_evaluation is None


@pytest.mark.parametrize("name", ["DeepSpeedEngine", "FullyShardedDataParallel"])
def test_another_librarys_sharding_leaves_the_fixed_part_unknown(name):
    def train():
        model = type(name, (nn.Sequential,), {})(nn.Identity(), *Weights(320))
        optimizer = torch.optim.AdamW(model.parameters())
        model(0).backward()
        optimizer.step()

    oom = postmortem(train)
    assert (oom.stage, oom.fixed_parts) == ("optimizer", ())
