"""`tensorblame report` on the traces of several ranks."""

import dataclasses
import gc
import json
import os
import pickle
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import torch

import tensorblame
from support import MIB, cli, traced
from support.snapshots import leaking
from tensorblame.cli import inputs
from tensorblame.cli.inputs import Inputs
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.formats.tbt.trailer import read_trailer
from tensorblame.job.jobs import jobs_among
from tensorblame.job.members import member_of
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session
from tensorblame.wording.ranks import rank_names


def train(leak=0, steps=16, batch=1):
    kept = []
    for _ in range(steps):
        torch.empty(batch * MIB // 4)
        if leak:
            kept.append(torch.empty(leak * MIB // 4))
        core.mark_step()


def record_rank(folder, rank, world_size, *arguments, runs_out=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", str(rank))
        patch.setenv("WORLD_SIZE", str(world_size))
        recording, ending = session.start(Owner.PROFILE, Recording(str(folder / "run.tbt"))), None
    try:
        train(*arguments)
        torch.empty(runs_out << 50)
    except RuntimeError as error:
        ending = error
    finally:
        recording.stop(ending)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Ranks 0 and 1 are healthy, 2 and 3 leak, 4 has a larger batch and 5 runs out of memory."""
    folder = tmp_path_factory.mktemp("job")
    gc.collect()
    for rank, arguments in enumerate([(), (), (1,), (2,), (0, 16, 256)]):
        record_rank(folder, rank, 6, *arguments)
    record_rank(folder, 5, 6, 0, 9, runs_out=True)
    return folder


@pytest.fixture
def folder(job, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(job, tmp_path / "job"))
    return tmp_path / "job"


def report_on(*paths):
    return Inputs(paths).report(with_charts=False)


def test_a_shared_finding_is_said_once_and_odd_ranks_are_pointed_at(folder):
    done = cli("report", "--json", "report.json", "--html", "report.html", ".")
    report = json.loads((folder / "report.json").read_text())
    (leak,) = (finding for finding in report["findings"] if finding["severity"] == "problem")
    assert (leak["holder"], leak["ranks"], leak["bytes_per_step"]) == ("kept[*]", [2, 3], 2 * MIB)
    assert (report["schema"], report["steps"], report["ended"]) == (1, 16, "error")
    assert (report["oom"]["ranks"], report["oom"]["requested_bytes"]) == ([5], 4 << 50)
    assert report["devices"][0]["rank"] == 4
    assert report["devices"][0]["peak_bytes"] >= 256 * MIB

    differences = {rank["rank"]: rank["differences"] for rank in report["ranks"]}
    assert list(differences)[:4] == [5, 3, 2, 4]
    assert differences[5] == ["ran out of memory", "made 9 steps, against a median of 16"]
    assert differences[2][0] == "has a leak in kept[*]"
    assert differences[4][0].startswith("peaks at")
    assert differences[0] == differences[1] == []

    assert done.stdout.splitlines()[0].endswith("refused on cpu, in step 10, on rank 5")
    assert done.stdout.count("held by    kept[*]") == 1
    assert "RANKS  4 of 6 stand out\n  - rank 5: ran out of memory" in done.stdout
    assert "rank 3 · cpu" in (folder / "report.html").read_text()


def test_the_timeline_has_the_ranks_that_can_be_read(folder):
    os.truncate("run.rank1.tbt", 0)
    for _ in range(2):  # the second run replaces the first one's file
        assert cli("report", "--perfetto", "timeline.json", ".").returncode == 0
    events = json.loads((folder / "timeline.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events}) == 5


def test_missing_unreadable_and_cut_off_ranks_are_named(folder):
    os.unlink("run.rank0.tbt")
    os.truncate("run.rank1.tbt", 0)
    os.truncate("run.rank4.tbt", os.path.getsize("run.rank4.tbt") - 20)
    os.truncate("run.rank5.tbt", 60)
    report = report_on(".")
    assert report.limits == (
        "There is no readable trace of ranks 0, 1, 5.",
        "Rank 1 is left out: run.rank1.tbt is not a tensorblame trace: it is empty.",
        "Rank 5 is left out: run.rank5.tbt is cut off or damaged before it says whose it is.",
        "Rank 4: The trace is cut off or damaged. "
        "This report covers only the part before the damage.",
    )
    assert (report.ended, report.findings[0].ranks) == ("finished", (2, 3))
    assert report.ranks[-1].differences == ("has a trace that is cut off or damaged",)


def test_a_job_is_not_called_healthy_while_a_rank_is_missing(folder):
    done = cli("report", "run.rank0.tbt", "run.rank1.tbt", "./run.rank1.tbt", "run.rank2.tb")
    assert done.stdout.startswith("UNKNOWN  no leak found on ranks 0, 1, but the rest")
    assert "ranks 2-5" in done.stdout
    assert (done.returncode, "cannot read run.rank2.tb: No such" in done.stdout) == (2, True)
    assert str(report_on("run.rank1.tbt")).startswith("Rank 1 of 6, in run.rank1.tbt\n\nOK")


def test_a_leak_is_on_one_rank_only_if_all_others_are_healthy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record_rank(tmp_path, 0, 3, 1)
    record_rank(tmp_path, 1, 3)
    assert "  on         rank 0\n" in str(report_on("."))
    record_rank(tmp_path, 2, 3, 0, 2)
    assert "  on         rank 0\n" in str(report_on("."))
    record_rank(tmp_path, 2, 3)
    assert "  on         rank 0 only\n" in str(report_on("."))


def test_a_snapshot_that_kept_fewer_steps_does_not_stand_out(tmp_path):
    for rank, steps in enumerate([12, 11]):
        (tmp_path / f"rank{rank}.pickle").write_bytes(pickle.dumps(leaking(steps)))
    ranks = report_on(str(tmp_path)).ranks
    assert [(rank.steps, rank.differences) for rank in ranks] == [(12, ()), (11, ())]


def test_a_large_job_is_merged_from_summaries_with_the_same_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rank, leak in enumerate([0, 0, 1, 2, 0]):
        with monkeypatch.context() as patch:
            patch.setenv("RANK", str(rank))
            patch.setenv("WORLD_SIZE", "64")
            with tensorblame.profile("run.tbt"):
                train(leak)
    assert b"kept.append" not in read_trailer("run.rank3.tbt")
    with mock.patch.object(inputs, "open_run", wraps=inputs.open_run) as opened:
        quick = report_on(".")
    assert [call.args[0] for call in opened.call_args_list] == ["run.rank3.tbt"]
    assert (quick.findings[0].ranks, "kept.append" in str(quick)) == ((2, 3), True)
    for path in tmp_path.glob("*.tbt"):
        os.truncate(path, path.stat().st_size - 1)
    assert report_on(".").to_json() == quick.to_json()


def test_a_reader_that_leaves_early_does_not_hide_a_leak(folder):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tensorblame", "report", "--fail-on-leak", "."]
    with open(writing, "wb") as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=300)
    assert (done.returncode, done.stderr) == (3, b"")


def test_unrelated_traces_are_no_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traced(train, 1, path="old.tbt")
    traced(train, path="new")
    latest = report_on(".")
    assert (latest.verdict, latest.ranks) == ("healthy", ())
    assert latest.limits[0].endswith("old.tbt, which has a problem.")
    both = report_on("new", "old.tbt")
    assert (both.verdict, both.ranks, both.findings[0].ranks) == ("problem", (), ())
    assert [process.file for process in both.processes] == ["old.tbt", "new"]
    assert both.limits == ("These 2 traces are of separate runs, and not ranks of one job.",)


@pytest.mark.parametrize(
    ("starts", "latest"),
    [
        ({"a.rank0": 0, "a.rank1": 1, "a.rank1.2": 30, "a.rank0.2": 31}, "a.rank0.2 a.rank1.2"),
        ({"a.rank0": 0, "a.rank1": 30, "a.rank0.2": 31}, "a.rank0.2 a.rank1"),
        ({"a.rank0": 0, "a.rank1": 1, "a.rank0.2": 30}, "a.rank0.2"),
        ({"a.rank0": 0, "b.rank1": 1, "a.rank1": 2, "b.rank0": 3}, "b.rank0 b.rank1"),
        ({"a.rank0": 0, "a.rank1": 86400}, "a.rank1"),
        ({"a-7.rank0": 0, "a-8.rank1": 100}, "a-7.rank0 a-8.rank1"),
    ],
)
def test_jobs_with_one_id_are_told_apart(job, starts, latest):
    model = member_of("", read_trace(str(job / "run.rank0.tbt")))
    members = [
        dataclasses.replace(
            model, path=path, rank=int(path.split("rank")[1][0]), started=at, last_seen=at + 9
        )
        for path, at in starts.items()
    ]
    assert sorted(member.path for member in jobs_among(members, [])[0]) == latest.split()


def test_a_restart_with_a_folder_for_each_node(job):
    first = member_of("", read_trace(str(job / "run.rank0.tbt")))
    members = [
        dataclasses.replace(first, path=f"node{rank}/{name}", rank=rank, started=at, last_seen=at)
        for rank in (0, 1)
        for name, at in ((f"run.rank{rank}.tbt", 1), (f"run.rank{rank}.2.tbt", 99))
    ]
    latest = [member.path for member in jobs_among(members, [])[0]]
    assert latest == ["node0/run.rank0.2.tbt", "node1/run.rank1.2.tbt"]


def test_a_snapshots_timeline_has_its_peak_step(tmp_path):
    (tmp_path / "dump.pickle").write_bytes(pickle.dumps(leaking()))
    done = cli("report", "--perfetto", "out.json", "dump.pickle", cwd=tmp_path)
    assert done.returncode == 0 and "cuda:0 peak step" in (tmp_path / "out.json").read_text()


def test_many_ranks_take_few_words():
    assert rank_names([63, *range(37), 38, 39]) == "ranks 0-36, 38, 39, 63"
    assert rank_names(range(0, 1024, 8)).endswith("80, 88 and 116 more")
