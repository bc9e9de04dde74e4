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

pytestmark = pytest.mark.whole_heap  # nothing that a library keeps may be blamed


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(name):
    program, reason = HEALTHY[name]
    report = record(program)
    assert report.verdict == "healthy", str(report)
    assert reason is None or report.findings[0].reasons[0].id == reason, str(report)
    assert [finding.steps_left for finding in report.findings if finding.steps_left] == []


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
