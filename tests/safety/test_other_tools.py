"""A job is diagnosed, and the other tool works, when both run at once."""

import importlib.util
import os

import tensorblame
from programs.safety import other_tools


def test_async_tasks(launch):
    assert launch(other_tools.async_tasks).stdout == "14 kept[*]\n"


def test_coverage(launch):
    assert importlib.util.find_spec("coverage"), "This needs coverage: pip install coverage"
    done = launch(other_tools.under_coverage)
    assert done.stdout == "kept[*]\n"
    assert "Warning" not in done.stderr


def test_pdb(launch):
    commands = [*["next"] * 20, "p len(kept), tensorblame.holders()[0].holder", *["next"] * 25, "c"]
    done = launch(other_tools.under_pdb, typed="\n".join([*commands, ""]), PYTHONBREAKPOINT="")
    assert ", 'kept[*]')" in done.stdout
    assert "found kept[*]" in done.stdout
    assert os.path.dirname(tensorblame.__file__) not in done.stdout  # it never stopped in our code


def test_torch_profiler(launch):
    assert launch(other_tools.under_torch_profiler).stdout == "14 kept[*]\n"
