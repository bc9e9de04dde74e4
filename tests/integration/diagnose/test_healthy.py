"""Programs whose memory rises for good reasons."""

import collections

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from programs.leaks import batch, network, train
from support import MIB, problems, record


def training(each_step, steps=40):
    model = network("cpu")
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        train(model, optimizer, "cpu")
        each_step(step, model)


def block():
    return torch.ones(MIB // 4)


def buffer_that_fills():
    buffer = []
    training(lambda step, _: buffer.append(block()) if step < 25 else None)


def deque_that_is_still_filling():
    recent = collections.deque(maxlen=50)
    training(lambda *_: recent.append(block()))


def buffer_whose_first_entries_are_replaced():
    buffer = [block() for _ in range(50)]
    training(lambda step, _: buffer.__setitem__(step, block()))


def sawtooth_that_ends_high():
    epoch = []
    training(lambda step, _: epoch.append(block()) if step % 15 else epoch.clear(), steps=45)


def one_jump():
    kept = []
    training(lambda step, _: kept.append(torch.ones(8 * MIB)) if step == 35 else None)


def predictions_collected_at_each_validation():
    @torch.no_grad()
    def validate(step, model):
        if step % 10 == 9:
            torch.cat([model[0](batch("cpu")) for _ in range(30)])

    training(validate)


def scalars_logged():
    losses = []
    training(lambda *_: losses.append(torch.ones(())), steps=200)


def batches_sorted_by_length():
    model = nn.Linear(8, 512)
    with torch.no_grad():
        for length in range(100, 4000, 100):
            inputs = torch.cat([torch.ones(length, 4), torch.ones(length, 4)], dim=1)
            outputs = model(inputs).relu()
    return outputs


def preloaded_data():
    data = [block() for _ in range(40)]
    training(lambda *_: None)
    return data


def only_building_a_model():
    return nn.Sequential(*[nn.Linear(512, 512) for _ in range(40)]).to(torch.float64)


def gradual_unfreezing():
    model = nn.Sequential(*[nn.Linear(256, 256) for _ in range(12)]).requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(36):
        model[-1 - step // 3].requires_grad_(True)
        model(torch.ones(4, 256)).sum().backward()
        optimizer.step()


def episodes_that_get_longer():
    model = nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for episode in range(32):
        loss = torch.stack([model(torch.ones(8)) for _ in range(5 + episode)]).mean()
        loss.backward()
        optimizer.step()


class Attention(nn.Linear):
    def forward(self, token, past):
        past = torch.cat([past, super().forward(token)], dim=1)
        return past.mean(dim=1, keepdim=True), past


@torch.no_grad()
def generation_with_a_cache():
    model, token, past = Attention(256, 256), torch.ones(64, 1, 256), torch.ones(64, 0, 256)
    for _ in range(40):
        token, past = model(token, past)


def activation_checkpointing():
    training(lambda _, model: checkpoint(model, batch("cpu"), use_reentrant=False).sum().backward())


@pytest.mark.parametrize(
    "program",
    [
        buffer_that_fills,
        deque_that_is_still_filling,
        buffer_whose_first_entries_are_replaced,
        sawtooth_that_ends_high,
        one_jump,
        predictions_collected_at_each_validation,
        scalars_logged,
        batches_sorted_by_length,
        preloaded_data,
        only_building_a_model,
        gradual_unfreezing,
        episodes_that_get_longer,
        generation_with_a_cache,
        activation_checkpointing,
    ],
)
def test_no_problem(program):
    report = record(program)
    assert problems(report) == [], str(report)


def test_a_bounded_container_is_a_note_that_says_where_it_stops():
    (note,) = record(deque_that_is_still_filling).findings
    assert (note.severity, note.holder) == ("note", "recent[*]")
    assert "stop at 50 items" in note.summary


def test_too_few_steps_give_no_verdict():
    kept = []
    report = record(training, lambda *_: kept.append(block()), 3)
    assert (report.verdict, report.findings) == ("unknown", ())
    assert "With 3 steps, a leak cannot be told from warm-up" in report.limits[0]
