"""The change in the peak is put on the line that made it, whatever else was edited."""

import functools
from pathlib import Path

import pytest
import torch  # noqa: F401  (so that scans leave out its heap)

from programs import edits
from programs.edits import PROJECT, replaced
from support.diffs import as_released, diff_of
from tensorblame.formats.opening import open_run

HOG = "hog = torch.zeros(7000)"
WIDER = ("ROWS = 512", "ROWS = 1024")


@pytest.fixture(scope="module")
def record_base(recorded):
    return functools.cache(lambda: recorded(PROJECT))


@pytest.fixture
def base(record_base):
    """It is recorded within a test, so that its scans see the same heap as the others."""
    return record_base()


def changes(diff):
    (device,) = diff.devices
    return [(line.source, line.change_bytes) for line in device.lines]


@pytest.mark.parametrize("edit", edits.EDITS)
def test_only_the_new_line_is_named(base, recorded, edit):
    edited = edit(replaced(PROJECT, ("ROWS = 512", f"{HOG}\nROWS = 512")))
    new, old = open_run(recorded(edited)), open_run(base)
    name, text = [*edited.items()][-1]
    number = [line.strip() for line in text.splitlines()].index(HOG) + 1
    for before in (old, as_released(old)):
        diff = diff_of(before, new)
        assert changes(diff) == [(HOG, 28000)]
        (device,) = diff.devices
        (line,) = device.lines
        assert (Path(line.file).name, line.line, line.old_line) == (name, number, None)
        assert (device.modules, device.categories) == ((), {"other tensors": 28000})
        assert diff.comparable
        assert any("source" in limit for limit in diff.limits) == (before is not old)
        (line,) = diff_of(new, before).devices[0].lines
        assert (line.line, line.old_line, line.change_bytes) == (None, number, -28000)


def test_when_all_sizes_change_each_line_keeps_its_own_change(base, recorded):
    def by_old_line(project, checkout):
        (device,) = diff_of(open_run(base), open_run(recorded(project, checkout))).devices
        assert [line for line in device.lines if f"/{checkout}/" not in line.file] == []
        return {(Path(at.old_file).name, at.old_line): at.change_bytes for at in device.lines}

    project = replaced(PROJECT, WIDER)
    expected = by_old_line(project, "project")
    assert expected["net.py", 13] == expected["net.py", 14] == 2 * 512 * 64 * 4
    for edit in (edits.reordered, edits.reformatted, edits.renamed_things, edits.renamed_files):
        project = edit(project)
    assert by_old_line(edits.moved_lines(project), "elsewhere/src") == expected


def test_one_of_several_like_lines_is_told_from_the_others(base, recorded):
    first = "    tables.append(torch.zeros(1000))\n"
    edited = replaced(PROJECT, (first, first.replace("1000", "2000") + first), ("5000", "6000"))
    (device,) = diff_of(open_run(base), open_run(recorded(edited))).devices
    found = [(line.old_line, line.line, line.change_bytes) for line in device.lines]
    assert found == [(None, 9, 8000), (11, 12, 4000)]


def test_a_line_that_goes_does_not_cancel_one_that_comes_elsewhere(base, recorded):
    edited = replaced(
        PROJECT,
        ("    tables.append(torch.zeros(3000))\n", ""),
        ("    model = Net()\n", "    model = Net()\n    mask = torch.empty(3000)\n"),
    )
    (device,) = diff_of(open_run(base), open_run(recorded(edited))).devices
    assert {(at.old_line, at.line): at.change_bytes for at in device.lines} == {
        (10, None): -12000,
        (None, 23): 12000,
    }


def test_a_new_layer_is_named_by_line_and_module(base, recorded):
    edited = replaced(
        PROJECT,
        ("        self.head =", "        self.gate = nn.Sigmoid()\n        self.head ="),
        (
            "        x = self.stem(x)\n",
            "        x = self.stem(x)\n        x = self.gate(x * 2) * 2\n",
        ),
    )
    (device,) = diff_of(open_run(base), open_run(recorded(edited))).devices
    assert device.lines[0].source == "x = self.gate(x * 2) * 2"
    assert {one.module: one.change_bytes for one in device.modules}["Net.gate"] == 512 * 32 * 4
    assert device.categories == {"saved activations": device.peak_change_bytes}
