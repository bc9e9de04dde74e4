"""Reading a trace in parts while it is written, and asking its writer for a scan."""

import os
import stat
import time
from unittest import mock

import pytest
import torch

from support import PROGRAMS, stop_scanning
from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.formats.tbt.following import Follower
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session

NFS = 0x6969


@pytest.fixture
def follow(tmp_path):
    started = []

    def follow(**detail):
        path = str(tmp_path / "run.tbt")
        started.append(session.start(Owner.PROFILE, Recording(path, Detail(**detail))))
        stop_scanning()
        started.append(Follower(path))
        return started[-1]

    yield follow
    session.release(started[0])
    started[1].close()


def take_steps(kept, count):
    for _ in range(count):
        kept.append(sum(torch.ones(300) for _ in range(40)))
        core.mark_step()
    core.flush()


def figures(trace):
    samples = [(at.step, at.time_ns, at.changes, at.peaks) for at in trace.samples]
    sites = [(at.live_bytes, at.calls, at.total, at.bytes_at_peak) for at in trace.sites]
    return trace.ended, trace.damage, trace.peaks, samples, sites


def header_of(path):
    with open(path, "rb") as file:
        return read_header(file.fileno(), path)


def test_it_reads_only_what_is_new(follow):
    follower, kept = follow(), []
    take_steps(kept, 300)
    follower.read()
    assert follower.read() is None
    before = header_of(follower.path).current.length
    take_steps(kept, 3)
    with mock.patch("os.pread", wraps=os.pread) as pread:
        trace = follower.read()
    in_slots = sum(call.args[1] for call in pread.call_args_list if call.args[2])
    assert in_slots == header_of(follower.path).current.length - before < before / 20
    assert trace.steps == 303


def test_it_agrees_with_a_whole_read_as_the_trace_wraps_and_is_renamed(follow, tmp_path):
    follower, kept = follow(cap=256 * 1024), []
    for turn in range(40):
        take_steps(kept, 7 * (turn % 5) + 1)
        if turn == 20:
            os.rename(tmp_path / "run.tbt", tmp_path / "run.rank3.tbt")
        assert figures(follower.read()) == figures(read_trace(follower.path))
    assert follower.path == str(tmp_path / "run.rank3.tbt")
    assert header_of(follower.path).generation > 2
    session.current.stop()
    assert follower.read().ended == "finished"


def test_damage_is_told(follow):
    follower = follow()
    take_steps([], 20)
    follower.read()
    slot = header_of(follower.path).current
    take_steps([], 20)
    session.current.stop()
    os.truncate(follower.path, slot.start + slot.length + 100)
    assert [limit.code for limit in follower.read().damage] == ["cut-off"]
    os.truncate(follower.path, 0)
    with pytest.raises(TensorblameError, match="it is empty"):
        follower.read()


def test_a_scan_comes_once_for_each_request(follow):
    follower, kept = follow(), []
    core.mark_step()
    stop_scanning()
    for count in (1, 2):
        assert follower.ask_for_scan()
        deadline = time.monotonic() + 60
        while os.stat(follower.path).st_mode & stat.S_IXUSR and time.monotonic() < deadline:
            time.sleep(0.05)
            take_steps(kept, 1)
        take_steps(kept, 3)
        assert [scan.moment for scan in follower.read().scans] == ["step"] * count
    assert stat.S_IMODE(os.stat(follower.path).st_mode) == 0o600


def test_a_request_also_arrives_through_a_file_server(launch):
    done = launch(PROGRAMS / "live/scan_request.py", DISK_TYPE=NFS)
    assert done.stdout == "True\n['step']\n"
