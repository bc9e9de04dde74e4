"""A finding is new or gone only if the other run could have shown it."""

import functools
from dataclasses import replace

import pytest
import torch  # noqa: F401  (so that scans leave out its heap)

from programs.edits import replaced
from support.diffs import as_released, diff_of
from tensorblame.formats.opening import open_run
from tensorblame.model.limits import Limit
from tensorblame.model.run_info import Failure
from tensorblame.model.trace import OF_SNAPSHOT

LEAKING = {
    "checks.py": """\
import torch

history = []

def validate(model):
    out = model(torch.randn(2048, 32))
    history.append(out.detach())
""",
    "train.py": """\
import torch
import checks

model = torch.nn.Linear(32, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(24):
    model(torch.randn(8, 32)).sum().backward()
    optimizer.step()
    if step >= 0:
        checks.validate(model)
""",
}
FIX = ("out.detach()", "out.sum().item()")


@pytest.fixture(scope="module")
def run(recorded):
    path = functools.cache(lambda *changes: recorded(replaced(LEAKING, *changes)))
    return lambda *changes: open_run(path(*changes))


def is_own(finding):
    """Earlier tests may have left something in this process."""
    return any("/project/" in line.file for line in finding.allocated_at)


def holders(diff):
    """Those that are new, gone, in both and unknown."""
    unknown = [each.finding for each in diff.unknown_findings]
    lists = diff.new_findings, diff.fixed_findings, diff.kept_findings, unknown
    return [[finding.holder for finding in filter(is_own, findings)] for findings in lists]


def why(diff):
    assert holders(diff)[:3] == [[], [], []]
    (unknown,) = (each for each in diff.unknown_findings if is_own(each.finding))
    return f"{unknown.seen_in}: {unknown.why}"


def test_a_fix_is_gone_and_its_reverse_is_new(run):
    leaking, fixed = run(), run(FIX)
    assert holders(diff_of(leaking, fixed)) == [[], ["checks.history[*]"], [], []]
    assert holders(diff_of(fixed, leaking)) == [["checks.history[*]"], [], [], []]


def test_a_leak_is_the_same_under_other_names(run, recorded):
    old = run()
    names = ("history", "outputs"), ("validate", "evaluate"), ("checks", "scoring")
    project = replaced(LEAKING, *names)
    new = open_run(recorded({"scoring.py": project["checks.py"], "main.py": project["train.py"]}))
    for before in (old, as_released(old)):
        assert holders(diff_of(before, new)) == [[], [], ["scoring.outputs[*]"], []]


def test_another_holder_of_the_same_tensors_is_another_leak(run):
    old = run()
    new = run(
        ("history.append(out.detach())", "seen[len(seen)] = out.data"),
        ("history = []", "seen = {}"),
    )
    assert holders(diff_of(old, new)) == [["checks.seen[*]"], ["checks.history[*]"], [], []]


def test_one_of_two_leaks_from_one_line_can_be_gone(run):
    both = run(
        ("history = []", "history, extra = [], []"),
        ("    out = model(", "    for kept in (history, extra):\n     out = model("),
        ("    history.append", "     kept.append"),
    )
    assert holders(diff_of(both, run())) == [[], ["checks.extra[*]"], ["checks.history[*]"], []]


def test_a_shorter_run_must_be_long_enough(run):
    late = ("step >= 0", "step >= 14"), ("range(24)", "range(40)")
    shorter = run(FIX, ("range(24)", "range(14)"))
    assert holders(diff_of(run(), shorter))[1] == ["checks.history[*]"]
    assert why(diff_of(run(*late), shorter)).startswith("old: NEW is shorter")
    assert why(diff_of(shorter, run(*late))).startswith("new: OLD is shorter")
    diff = diff_of(run(), run(("range(24)", "range(3)")))
    assert why(diff).startswith("old: NEW cannot show whether memory grows")
    assert not diff.comparable
    assert "OLD made 24 steps and NEW made 3" in diff.limits[0]


def test_a_function_that_did_not_run_is_not_fixed(run):
    diff = diff_of(run(), run(("step >= 0", "step >= 99")))
    assert why(diff).startswith("old: NEW still has the function")
    assert (diff.devices[0].lines[0].line, diff.devices[0].lines[0].new_bytes) == (6, 0)


def test_a_flawed_run_fixes_nothing(run):
    old, new = run(), run(FIX)
    diff = diff_of(old, replace(new, damage=[Limit("cut-off")]))
    assert (why(diff), diff.comparable) == (
        "old: The recording of NEW is damaged or incomplete.",
        False,
    )
    assert "NEW is a snapshot" in why(diff_of(old, replace(new, knows=OF_SNAPSHOT)))


def test_a_run_that_did_not_finish_is_not_comparable(run):
    whole = run(FIX)
    failed = replace(whole.info, failure=Failure("out of memory"))
    for words, other in {
        "NEW ran out of memory": replace(whole, info=failed, ended="error"),
        "NEW failed or was killed": replace(whole, ended="killed"),
        "NEW has not ended": replace(whole, ended="running"),
    }.items():
        diff = diff_of(whole, other)
        assert (diff.comparable, diff.limits[0][: len(words)]) == (False, words)
