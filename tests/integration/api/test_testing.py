"""assert_no_leak()."""

import collections
import gc
import itertools
import re

import pytest
import torch
from torch import nn

import tensorblame
from programs import leaks
from support import MIB, ROOT, python, script
from support.excerpts import blocks
from tensorblame.record.scan import scanner
from tensorblame.testing import assert_no_leak


def failure(step, **options):
    with pytest.raises(AssertionError) as raised:
        assert_no_leak(step, **options)
    return " ".join(str(raised.value).split())


def test_under_pytest_the_finding_is_the_message_and_a_pass_is_silent(tmp_path):
    example, _ = blocks(ROOT / "docs/keep-it-fixed.md", "python")
    assert example.count("loss.item()") == 1
    script(tmp_path, example.replace("loss.item()", "loss"), "test_before.py")
    script(tmp_path, example, "test_fixed.py")
    done = python("-m", "pytest", "-qs", "-p", "no:cacheprovider", cwd=tmp_path)
    assert "1 failed, 1 passed" in done.stdout, done.stdout
    assert "FAILED test_before.py" in done.stdout
    assert re.search(r"E +AssertionError: LEAK .*\n(E .*\n)?E +held by +losses\[\*\]", done.stdout)
    assert re.search(r"stored +test_before.py:\d+  losses.append\(loss\)", done.stdout)
    assert "testing.py" not in done.stdout
    assert (done.stdout.startswith("F.\n"), done.stderr) == (True, "")


def test_a_leak_of_one_number_a_step_fails_even_beside_batches_of_varying_size():
    scores, rows, latest = [], itertools.cycle([900, 100, 500]), {}

    def step():
        latest["batch"] = torch.ones(next(rows), 64)
        scores.append(latest["batch"].mean())

    message = failure(step)
    assert message.startswith("LEAK cpu grows 4 B a step: 80 B so far held by scores[*]")


def test_a_graph_with_no_tensors_fails_in_the_fewest_steps():
    weight, totals = torch.ones(1, requires_grad=True), {"loss": 0}

    def step():
        loss = weight.sin()
        loss.backward()
        totals["loss"] += loss

    assert "held by totals['loss'].grad_fn" in failure(step, steps=10)


def test_a_decorated_step_counts_once_and_a_postmortem_does_not_start():
    kept = []
    message = failure(tensorblame.step(lambda: kept.append(torch.ones(MIB // 4))), steps=12)
    assert "grows 1.0 MiB a step" in message
    assert "12 steps" in message


def test_warm_up_bounded_buffers_and_loops_within_a_step_pass():
    model, recent, masks = leaks.network("cpu"), collections.deque(maxlen=100), {}
    optimizer, lengths = torch.optim.Adam(model.parameters()), itertools.cycle(range(6))

    def epoch():
        outputs = []
        for _ in range(12):
            leaks.train(model, optimizer, "cpu")
            outputs.append(torch.ones(MIB // 4))
        masks.setdefault(next(lengths), torch.ones(MIB // 4))
        recent.append(outputs[0].mean())

    assert assert_no_leak(epoch) is None


class Keeper:
    """A step that keeps a small tensor at some calls, and has input for only so many."""

    def __init__(self, at, inputs=1000):
        self.at, self.inputs, self.calls, self.kept = at, iter(range(inputs)), 0, []

    def step(self):
        self.calls += 1
        if next(self.inputs) in self.at:
            self.kept.append(torch.ones(4))


@pytest.mark.parametrize("at", [range(0, 1000, 10), range(9, 1000, 10), range(0, 1000, 20)])
def test_a_rare_leak_fails(at):
    assert re.match(r"LEAK .* held by \S*kept\[\*\]", failure(Keeper(at).step))


@pytest.mark.parametrize(
    ("at", "inputs", "calls"),
    [
        ((), 23, 23),
        ((0, 3), 23, 23),
        ((4, 5, 6), 23, 23),
        ((12,), 1000, 40),
        ((12,), 23, 24),
        ((6, 12, 18, 24, 30, 36), 1000, 54),
    ],
)
def test_growth_that_ends_passes_with_no_more_calls_than_show_that(at, inputs, calls):
    keeper = Keeper(at, inputs)
    assert_no_leak(keeper.step)
    assert keeper.calls == calls


def test_a_rare_leak_is_unknown_if_the_step_cannot_go_on():
    message = failure(Keeper(range(0, 1000, 10), inputs=23).step)
    assert re.search(r"unknown .* from test_testing.py:\d+ rose 2 times in 20 steps", message)


def test_what_earlier_tests_left_behind_does_not_fail():
    gc.disable()
    try:
        for _ in range(10):
            ring = leaks.Ring()
            ring.next, ring.payload = ring, torch.ones(MIB)
        old_graph = nn.Linear(1024, 1024)(torch.ones(1024))
        with pytest.raises(RuntimeError) as old_error:
            leaks.fail_with_activations("cpu")
        assert assert_no_leak(lambda: torch.ones(8)) is None
    finally:
        gc.enable()
    del old_graph, old_error


def test_it_does_not_pass_when_it_could_not_look(monkeypatch, tmp_path):
    monkeypatch.setattr(scanner, "walk_heap", lambda *_, **__: 1 / 0)
    assert "unknown whether memory grows. tensorblame gave up" in failure(lambda: torch.ones(8))
    done = python("-c", "import tensorblame; tensorblame.testing.assert_no_leak(list)")
    assert "unknown whether memory grows. The program did not import torch" in done.stderr


def test_misuse_names_the_remedy_and_a_steps_error_passes_through():
    with pytest.raises(tensorblame.TensorblameError, match="at least 10 steps"):
        assert_no_leak(list, steps=3)
    for not_a_step in (None, lambda: (yield)):
        with pytest.raises(tensorblame.TensorblameError, match="plain function"):
            assert_no_leak(not_a_step)
    with pytest.raises(StopIteration):
        assert_no_leak(iter(range(5)).__next__)
    with tensorblame.profile() as run:  # nothing is left recording
        run.step()
    assert run.report().steps == 1
