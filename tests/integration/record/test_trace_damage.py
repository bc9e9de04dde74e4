"""Whatever becomes of a trace or its writer, no figure is wrong without a warning."""

import contextlib
import dataclasses
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter

import pytest
import torch

from support import ROOT, python, traced
from support.made_up_traces import HEADER_SIZE
from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.formats.tbt import slots
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model.limits import Limit
from tensorblame.model.trace import Pool
from tensorblame.report import report_on
from tensorblame.wording.limits import word_limit

CAP = 256 << 10
INCOMPLETE, UNRELIABLE = Limit("cut-off"), Limit("damaged")


def test_kill_9_at_200_random_moments(tmp_path):
    done = python(ROOT / "tests/programs/traces/victims.py", tmp_path, 200)
    assert done.returncode == 0, done.stderr
    victims = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(victims) == 200
    # One that dies before its recording has begun leaves no file, or an empty one.
    unborn = [victim for victim in victims if "ended" not in victim]
    assert all(v["phase"] == "starting" and v["size"] == 0 for v in unborn)
    seen = Counter()
    for victim in (victim for victim in victims if "ended" in victim):
        assert (victim["damage"], victim["faults"]) == ([], [])
        assert victim["recorded"] - victim["made"] in (0, 1) and victim["live"] in (0, 1)
        seen.update([(victim["phase"], victim["ended"])] + ["checkpoint"] * victim["in_checkpoint"])
    assert seen["checkpoint"] and seen["starting", "killed"] and seen["stopping", "finished"], seen


@contextlib.contextmanager
def bare_recording(path):
    """Without the Python side, whose notes would be most of the file."""
    with open(path, "w+b") as file:
        core.start(file.fileno(), CAP)
        try:
            yield
        finally:
            core.stop()


def grow(blocks, *, filler=0):
    """Block n has n KiB. So the count of live blocks says what every other figure must be."""
    for number in range(1, blocks + 1):
        core.adopt(Pool.CPU_TENSORS, 0, number << 32, number << 10)
        if filler:
            core.note("filler", bytes(filler))
        if number % 10 == 0:
            core.mark_step()


def assert_of_one_moment(trace):
    for site in trace.sites:
        total = site.live_blocks * (site.live_blocks + 1) // 2 << 10
        assert site.live_bytes == site.total == site.bytes_at_peak == total
        assert site.live_blocks == site.calls
        assert site.calls // 10 - trace.steps in (0, 1)


def figures(trace):
    sites = [dataclasses.astuple(site) for site in trace.sites]
    samples = [dataclasses.astuple(sample) for sample in trace.samples]
    return sites, samples, trace.peaks, trace.refusals, trace.info, trace.scans, trace.ended


@pytest.fixture(scope="module", params=["closed", "killed", "wrapped", "wrapped twice and killed"])
def content(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "run.tbt"
    wraps = ("wrapped" in request.param) + ("twice" in request.param)
    with bare_recording(path):
        grow((50, 65, 95)[wraps], filler=wraps and 2500)
        unclosed = path.read_bytes()  # what a kill would leave
    with open(path) as file:
        assert read_header(file.fileno(), "").generation == wraps
    return unclosed if "killed" in request.param else path.read_bytes()


@pytest.fixture
def read():
    with tempfile.NamedTemporaryFile(buffering=0) as file:

        def read_content(content):
            file.seek(0)
            file.write(content)
            file.truncate()
            return read_trace(file.name)

        yield read_content


def places_in(content, generator):
    """Every byte of a small trace. Of a large one, the header, and most often the checkpoints."""
    if len(content) < CAP // 2:
        return range(len(content))
    starts = [HEADER_SIZE, HEADER_SIZE + (CAP - HEADER_SIZE) // 2]
    places = [start + offset for start in starts for offset in generator.sample(range(900), 150)]
    places = [place for place in places if place < len(content)]
    return [*range(HEADER_SIZE), *places, *generator.sample(range(len(content)), 40)]


def test_a_trace_cut_at_any_byte(content, read):
    whole, outcomes = read(content), Counter()
    assert whole.damage == []
    for length in places_in(content, random.Random(0)):
        if length < HEADER_SIZE:
            with pytest.raises(TensorblameError, match=r"not a tensorblame trace|cut off"):
                read(content[:length])
            continue
        trace = read(content[:length])
        if not trace.damage:  # only what was not in use is missing
            assert figures(trace) == figures(whole)
        elif trace.damage[0] == INCOMPLETE:
            assert_of_one_moment(trace)
            outcomes["saved"] += bool(trace.samples)
        else:
            assert trace.damage[0] == UNRELIABLE
    assert outcomes["saved"]


def test_a_changed_byte_anywhere(content, read):
    whole, generator, warnings = figures(read(content)), random.Random(0), 0
    for place in places_in(content, generator):
        for bit in range(8) if place < HEADER_SIZE else [generator.randrange(8)]:
            changed = bytearray(content)
            changed[place] ^= 1 << bit
            try:
                trace = read(changed)
            except TensorblameError:
                assert place < 16  # the magic, the version or the required features
                continue
            warnings += bool(trace.damage)
            if not trace.damage:
                assert figures(trace) == whole
            elif trace.damage[0] == INCOMPLETE:
                assert_of_one_moment(trace)
            if trace.damage and place % 20 == 0:
                assert report_on(trace).limits[0] == word_limit(trace.damage[0])
    assert warnings > 150


def test_blanked_commits_are_noticed(tmp_path, read):
    traced(lambda: torch.empty(9), path=tmp_path / "run.tbt")
    content = (tmp_path / "run.tbt").read_bytes()
    assert read(content[:32] + bytes(16) + content[48:]).damage[0] == UNRELIABLE


WRAPPING_WRITER = """
import itertools, sys
from tensorblame.extension import core
with open(sys.argv[1], "w+b") as file:
    core.start(file.fileno(), 256 << 10)
    for number in itertools.count(1):
        if number <= 3000:
            core.adopt(0, 0, number << 32, number << 10)
            if number % 10 == 0:
                core.mark_step()
        if number == 1:
            print(flush=True)
        core.note("filler", bytes(999))
"""


def test_a_trace_is_whole_while_it_is_written_and_wraps(tmp_path):
    path, generations = tmp_path / "run.tbt", set()
    command = [sys.executable, "-c", WRAPPING_WRITER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            with open(path) as file:
                while len(generations) < 60 and writer.poll() is None:
                    generations.add(read_header(file.fileno(), "").generation)
                    trace = read_trace(str(path))
                    assert trace.damage == []
                    assert_of_one_moment(trace)
            assert writer.poll() is None
        finally:
            writer.kill()


def test_a_writer_that_overtakes_every_decoding(tmp_path, monkeypatch):
    def decode_slowly(*arguments):
        for _ in range(5):
            core.note("filler", bytes(60_000))
        return decode(*arguments)

    decode = core.decode
    with bare_recording(tmp_path / "run.tbt"):
        grow(50)
        monkeypatch.setattr(slots.core, "decode", decode_slowly)
        trace = read_trace(str(tmp_path / "run.tbt"))
    assert (trace.damage, trace.sites[0].calls) == ([], 50)
