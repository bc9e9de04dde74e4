"""Memory that rises for good reasons is called healthy, and says why."""

import pytest
import torch
from torch import nn

from programs.diagnose.healthy import (
    HEALTHY,
    block,
    deque_that_is_still_filling,
    predictions_of_a_job_that_only_predicts,
    training,
)
from support import problems, record
from tensorblame.testing import assert_no_leak

# Nothing that a library keeps may be blamed. The others ask no more of the libraries than these.
WITH_WHOLE_HEAP = (
    "activation_checkpointing",
    "arrays_cached_in_the_first_epoch",
    "best_weights_replaced",
    "buffer_that_fills",
    "data_set_that_is_built",
    "decoding_beside_the_model",
    "episodes_that_get_longer",
    "sweep_over_wider_models",
)


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in HEALTHY if name not in WITH_WHOLE_HEAP),
        *(pytest.param(name, marks=pytest.mark.whole_heap) for name in WITH_WHOLE_HEAP),
    ],
)
def test_healthy(name):
    program, reason = HEALTHY[name]
    report = record(program)
    assert report.verdict == "healthy", str(report)
    assert reason is None or report.findings[0].reasons[0].id == reason, str(report)
    assert [finding.steps_left for finding in report.findings if finding.steps_left] == []


@pytest.mark.whole_heap
def test_building_a_model_is_no_problem():
    report = record(lambda: nn.Sequential(*[nn.Linear(512, 512) for _ in range(40)]).double())
    assert problems(report) == []


def test_a_bounded_container_is_a_note_that_says_where_it_stops():
    (note,) = record(deque_that_is_still_filling).findings
    assert (note.severity, note.holder, note.fix) == ("note", "recent[*]", "None is needed.")
    assert "stop at 50 items" in note.summary


def test_the_outputs_of_a_job_that_only_predicts_are_a_note_that_says_what_they_grow_with():
    (note,) = record(predictions_of_a_job_that_only_predicts).findings
    assert (note.severity, note.holder) == ("note", "outputs[*]")
    assert "grows with the number of items" in note.fix


def test_a_test_leaves_a_little_garbage_to_the_collector():
    def step():
        cycle = [torch.ones(4)]
        cycle.append(cycle)

    assert_no_leak(step)


def test_too_few_steps_give_no_verdict():
    kept = []
    report = record(training, lambda *_: kept.append(block()), 3)
    assert report.verdict == "unknown"
    assert "With 3 steps, a leak cannot be told from warm-up" in report.limits[0]
