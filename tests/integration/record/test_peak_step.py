"""Each step's peak, and the whole step of the run's peak, outlast the cap."""

import gc
import random
import shutil
from collections import Counter, deque

import pytest
import torch

from support import MIB, stop_scanning, traced
from tensorblame.extension import core
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.formats.tbt.slots import read_records
from tensorblame.model.blocks import BEFORE
from tensorblame.model.trace import tensor_space

CPU, CAP, STEPS, SPIKE = tensor_space("cpu"), MIB // 2, 2400, 8 * MIB


def train(spike_step, *, spike_notes=0):
    """Blocks live for up to 40 steps. Each size is drawn, so no two steps are alike."""
    stop_scanning()
    sizes, kept = random.Random(0), deque(maxlen=40)
    for step in range(1, STEPS + 1):
        kept.append(torch.empty(sizes.randrange(1, 9000), dtype=torch.uint8))
        for _ in range(30):
            torch.empty(sizes.randrange(1, 99_000), dtype=torch.uint8)
        if step == spike_step:
            torch.empty(SPIKE, dtype=torch.uint8)
            for _ in range(spike_notes):
                core.note("filler", bytes(CAP // 100))
        core.mark_step()


def record(path, cap, *args, **options):
    gc.collect()
    return traced(lambda: train(*args, **options), path=path, cap=cap)


def generation_of(path):
    with open(path) as file:
        return read_header(file.fileno(), "").generation


def lives_in(trace):
    blocks = trace.blocks[CPU]
    lines = (trace.sites[site].stack.line for site in blocks.site)
    return Counter(zip(lines, blocks.size, blocks.born, blocks.freed, strict=True))


def assert_is_the_peak(trace):
    blocks = trace.blocks[CPU]
    moment, most = blocks.peak()
    assert most == trace.peak_bytes(CPU)
    at_peak = {number: site.bytes_at_peak for number, site in enumerate(trace.sites)}
    assert blocks.bytes_by_site(blocks.live_after(moment)) == Counter(at_peak)


@pytest.mark.parametrize("spike_step", [1, 1234, STEPS])
def test_a_capped_trace_has_the_peak_step_of_a_full_one(tmp_path, spike_step):
    paths = tmp_path / "capped.tbt", tmp_path / "full.tbt"
    for path, cap in zip(paths, (CAP, 0), strict=True):
        record(path, cap, spike_step)
    assert generation_of(paths[0]) >= 3 and paths[0].stat().st_size <= CAP
    assert read_trace(str(paths[0])).has_peak_step
    capped, full = (read_trace(str(path), "peak step") for path in paths)
    assert lives_in(capped) == lives_in(full)
    assert_is_the_peak(capped)
    moments = capped.blocks[CPU].moments
    assert moments.step_ends == [(moments.count - 1, spike_step)]
    earlier_tensors = sum(site.calls for site in capped.sites if not site.stack.function)
    assert moments.count == 63 + (earlier_tensors if spike_step == 1 else 1)


def test_the_peak_step_is_in_the_file_at_every_moment(tmp_path):
    """A copy is what kill -9 would leave. In a leak, every step has a new peak."""
    path, kept, checked = tmp_path / "run.tbt", [], set()

    def leak():
        stop_scanning()
        for step in range(1, 101):
            kept.append(torch.empty(1000, dtype=torch.uint8))
            for _ in range(1500):
                torch.empty(1)
            core.mark_step()
            trace = read_trace(shutil.copy(path, tmp_path / "copy.tbt"), "peak step")
            assert_is_the_peak(trace)
            assert trace.blocks[CPU].moments.step_ends == [(3000, step)]
            checked.add(generation_of(path))

    gc.collect()
    traced(leak, path=path, cap=CAP)
    assert len(checked) > 5


def test_a_peak_step_longer_than_a_slot_is_said_to_be_lost(tmp_path):
    record(tmp_path / "run.tbt", CAP, STEPS - 5, spike_notes=60)
    trace = read_trace(str(tmp_path / "run.tbt"), "peak step")
    assert (trace.damage, trace.has_peak_step, trace.blocks) == ([], False, None)
    assert not read_trace(str(tmp_path / "run.tbt")).has_peak_step
    assert trace.samples[-6].peaks["cpu"] == trace.peak_bytes(CPU) > SPIKE


def test_a_changed_byte_in_the_kept_step_costs_only_that_step(tmp_path):
    record(path := tmp_path / "run.tbt", CAP, 100)
    with open(path) as file:
        header, decoded, _ = read_records(file.fileno(), "")
    content, start = path.read_bytes(), header.current.start + decoded.peak_step.offset
    for offset in random.Random(0).sample(range(decoded.peak_step.length), 25):
        changed = bytearray(content)
        changed[start + offset] ^= 0x10
        path.write_bytes(changed)
        trace = read_trace(str(path), "peak step")
        assert (trace.damage, trace.has_peak_step, trace.blocks) == ([], False, None)


def test_step_peaks_outlast_merging_and_checkpoints(tmp_path):
    own = record(tmp_path / "capped.tbt", CAP, 700)
    record(tmp_path / "full.tbt", 0, 700)
    blocks = read_trace(str(tmp_path / "full.tbt"), "latest").blocks[CPU]
    levels, ends = blocks.levels(), {number: at for at, number in blocks.moments.step_ends}
    capped, before = read_trace(str(tmp_path / "capped.tbt")), BEFORE
    assert len(capped.samples) < STEPS * 0.45 and len(ends) == STEPS
    for sample, in_memory in zip(capped.samples, own.samples, strict=True):
        expected = max(levels[before + 1 : ends[sample.step] + 2])
        assert sample.peaks["cpu"] == in_memory.peaks["cpu"] == expected
        before = ends[sample.step]
