"""Compares traces that a test has changed."""

from dataclasses import replace

from tensorblame.compare.diff import compare
from tensorblame.compare.runs import run_of
from tensorblame.diagnose.rules import diagnose
from tensorblame.model.sources import Sources


def diff_of(old, new):
    """It also checks that each list adds up."""
    sides = {"old": old, "new": new}
    runs = (
        run_of(side, side, replace(diagnose(trace), knows_peak=True), [trace])
        for side, trace in sides.items()
    )
    diff = compare(*runs)
    for device in diff.devices:
        rest, whole = device.remainder, device.peak_change_bytes
        assert sum(line.change_bytes for line in device.lines) + rest.lines == whole
        assert sum(module.change_bytes for module in device.modules) + rest.modules == whole
        assert (sum(device.categories.values()), rest.categories) == (whole, 0)
    return diff


def as_released(trace):
    """With no outlines, and with its source gone."""
    return replace(trace, outlines={}, sources=Sources({}))
