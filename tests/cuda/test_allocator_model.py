"""The model of the caching allocator beside the real one, which gets seeded random requests.

ALLOCATOR_SEEDS sets how many sequences each setting gets.
"""

import functools
import json
import os

import pytest
import torch

from programs.cuda.random_requests import RUNS
from support import PROGRAMS
from tensorblame.analysis.allocator import Requests, calibrate, forced_releases, replay
from tensorblame.analysis.allocator_settings import Ties
from tensorblame.formats.snapshot.history import history_from
from tensorblame.model.history import EMPTY_CACHE, Room
from tensorblame.units import MIB


class Run:
    def __init__(self, output):
        vars(self).update(output, room=Room(*output["room"]))
        self.history = history_from(self.entries)
        self.allocator = self.calibrate(self.settings)

    def calibrate(self, settings):
        return calibrate(self.history, self.room, settings, torch.__version__)


@pytest.fixture(scope="module")
def outputs(launcher, tmp_path_factory):
    seeds = os.environ.get("ALLOCATOR_SEEDS", "1")
    program, folder = PROGRAMS / "cuda/random_requests.py", tmp_path_factory.mktemp("requests")
    printed = functools.cache(lambda title: launcher.run(folder, program, title, seeds).stdout)
    return lambda title: json.loads(printed(title))


@pytest.fixture
def runs(outputs):
    def runs(title):
        if None in (found := outputs(title)):
            assert "rounding" in title or "large-segment" in title
            pytest.skip("this PyTorch lacks the setting")
        return list(map(Run, found))

    return runs


@pytest.mark.parametrize("title", RUNS)
def test_each_block_gets_its_address_and_each_event_its_reserved_bytes(runs, title):
    for run in runs(title):
        assert run.history.refusals and EMPTY_CACHE in run.history.events
        assert run.allocator


# A real driver does not hand out its very last bytes.
@pytest.mark.parametrize(
    "title", [pytest.param(run, marks=[pytest.mark.simulator] * ("driver" in run)) for run in RUNS]
)
def test_the_first_refusal_is_predicted_from_the_requests_alone(runs, title):
    for run in runs(title):
        if run.allocator.ties is Ties.ADDRESS and not run.allocator.is_expandable:
            pytest.skip("this PyTorch breaks ties by address, which only the driver knows")
        sizes, streams = zip(*run.blocks, strict=True)
        events = (EMPTY_CACHE if event == "empty_cache" else event for event in run.events)
        outcome = replay(
            Requests(events, range(len(sizes)), streams), sizes, run.allocator, run.room
        )
        assert [outcome.refused_at, outcome.peak_reserved] == run.first_refusal


@pytest.mark.parametrize(
    "title", ["default fraction", "expandable fraction", "collection fraction"]
)
def test_empty_cache_is_told_from_a_release_for_want_of_room(runs, title):
    for run in runs(title):
        forced = forced_releases(run.history, run.allocator, run.room)
        asked = run.history.events.count(EMPTY_CACHE) - len(forced)
        assert {run.history.events[position] for position in forced} == {EMPTY_CACHE}
        assert 0 < asked <= run.events.count("empty_cache")  # a call may find nothing to give back


@pytest.mark.parametrize("name", ["expandable", "max-split", "divisions", "collection"])
def test_the_check_fails_without_the_setting(runs, name):
    assert runs(f"{name} fraction")[0].calibrate("") is None


def test_a_cuda_graph_fails_the_check(outputs):
    histories = (history_from(*record) for record in outputs("graph"))
    before, after = (
        calibrate(one, Room(*[64 * MIB] * 2), "", torch.__version__) for one in histories
    )
    assert before and not after
