"""torch.compile makes the same graphs, recorded or not."""

import re

import pytest

from programs.safety import compiled

pytestmark = pytest.mark.whole_heap

# The steps of the others lie inside a graph, where nothing can count them.
COUNTED = {
    "a whole step": "3 optimizer steps",
    "an optimizer's step": "3 optimizer steps",
    "marks outside": "3 marks",
    "the decorator outside": "3 marks",
    "the decorator right inside": "3 marks",
}


def test_no_further_graph_break_or_recompilation(launch):
    done = launch(compiled.compare_all)
    assert "tensorblame:" not in done.stderr
    steps = dict(line.split(": ") for line in done.stdout.splitlines())
    assert list(steps) == list(compiled.CASES)
    assert {case: text for case, text in steps.items() if re.search("marks|optim", text)} == COUNTED


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_compiled_decorator_starts_the_recording(launch, is_wrapped):
    done = launch(compiled.compiled_decorator, is_wrapped)
    assert done.stdout == "1\n"
    assert "held by    kept[*]" in done.stderr


def test_the_programs_own_optimizer_hooks_still_run(launch):
    assert launch(compiled.own_optimizer_hooks).stdout == "2 before during before before\n"
