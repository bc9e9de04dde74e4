"""What counts as a step."""

import pytest
import torch
from torch import nn

import tensorblame
from programs.leaks import batch, network, train
from support import record, traced


def with_optimizer(body):
    def program():
        model = network("cpu")
        body(model, torch.optim.SGD(model.parameters(), lr=0))

    return program


@with_optimizer
def accumulation(model, optimizer):
    for index in range(12 * 16):
        model(batch("cpu")).sum().backward()
        if index % 16 == 15:
            optimizer.step()


@with_optimizer
def two_networks(model, optimizer):
    other = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(12):
        train(model, optimizer, "cpu")
        train(model, other, "cpu")


@with_optimizer
def two_optimizers_for_one_loss(model, optimizer):
    optimizers = [optimizer, torch.optim.SGD(model.parameters(), lr=0)]
    for _ in range(12):
        model(batch("cpu")).sum().backward()
        for each in optimizers:
            each.step()


@with_optimizer
def unrolled_in_time(model, optimizer):
    for _ in range(12):
        sum(model(batch("cpu")).sum() for _ in range(30)).backward()
        optimizer.step()


@with_optimizer
def metrics_after_training(model, optimizer):
    for _ in range(12):
        train(model, optimizer, "cpu")
    sum(torch.ones(3).sum() for _ in range(50))


@with_optimizer
def training_then_validation(model, optimizer):
    for _ in range(12):
        train(model, optimizer, "cpu")
    for _ in range(30):
        model(batch("cpu"))


def inference():
    model = network("cpu")
    for _ in range(12):
        model(batch("cpu"))


def inference_with_a_short_inner_loop():
    model = network("cpu")
    for _ in range(12):
        inputs = batch("cpu")
        for _ in range(4):
            model(inputs * 2)


def epochs_of_inference():
    model = network("cpu")
    for _ in range(3):
        torch.zeros(1)
        for _ in range(20):
            model(batch("cpu"))


def one_call_on_preloaded_data():
    model, inputs = nn.Sequential(*[nn.Linear(8, 8) for _ in range(20)]), batch("cpu")
    for _ in range(12):
        model(inputs)


@pytest.mark.parametrize(
    ("program", "steps"),
    [
        (accumulation, 12),
        (two_networks, 12),
        (two_optimizers_for_one_loss, 12),
        (unrolled_in_time, 12),
        (metrics_after_training, 12),
        (training_then_validation, 42),
        (inference, 12),
        (inference_with_a_short_inner_loop, 12),
        (epochs_of_inference, 60),
        (one_call_on_preloaded_data, 12),
    ],
)
def test_step_count(program, steps):
    assert record(program).steps == steps


def test_marks_outrank_the_optimizer():
    model = network("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    with tensorblame.profile() as run:
        for _ in range(7):
            for _ in range(20):
                train(model, optimizer, "cpu")
            run.step()
    assert (run.report().steps, run.report().step_source) == (7, "marks")


def test_the_decorator_marks_steps_and_changes_nothing_else():
    @tensorblame.step
    def double(value, *, fail=False):
        """Doubles."""
        if fail:
            raise KeyError(value)
        return value * 2

    with tensorblame.profile() as run:
        assert [double(value) for value in range(3)] == [0, 2, 4]
        with pytest.raises(KeyError):
            double(0, fail=True)
    assert (run.report().steps, double.__name__, double.__doc__) == (4, "double", "Doubles.")


def test_an_earlier_recording_adds_no_step():
    def loop():
        for _ in range(12):
            torch.ones(3)
            torch.ones(4)

    assert [traced(loop).steps for _ in range(3)] == [12, 12, 12]


def test_steps_of_two_kinds_are_counted_apart():
    def program():
        model = network("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(20):
            model(batch("cpu")).sum().backward()
            optimizer.step()
        for _ in range(15):
            model(batch("cpu"))

    report = record(program)
    assert report.steps == 35
    assert report.step_source.startswith("20 optimizer steps and 15 passes through test_steps.py")
