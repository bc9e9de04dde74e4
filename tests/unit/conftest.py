"""Unit tests do without torch: importing it fails while one is collected or run."""

import sys

import pytest


def _without_torch():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return (yield from _without_torch())


@pytest.fixture(autouse=True)
def without_torch():
    yield from _without_torch()
