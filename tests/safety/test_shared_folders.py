"""Traces in a folder that other attempts, containers and machines use, with or without locks."""

import os
import signal

import pytest
from traces import NFS, rates_in, trace_in, warnings_of

from programs.safety import shared_folders
from tensorblame.cli.inputs import Inputs
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.report import report_on

LOCKS = pytest.mark.parametrize("locks", ["none", "local"])


def names(folder):
    return sorted(path.name for path in folder.iterdir() if ".tbt" in path.name)


@pytest.mark.parametrize("rank", ["", ".rank1"])
def test_a_restart_with_the_same_process_id_keeps_the_earlier_trace(launch, tmp_path, rank):
    ranks = {"RANK": 1, "WORLD_SIZE": 2} if rank else {}
    launch(shared_folders.run_as_process_1, "leak_until_killed", status=-signal.SIGKILL, **ranks)
    done = launch(shared_folders.run_as_process_1, "two_steps", **ranks)
    first, second = f"train-1{rank}.tbt", f"train-1{rank}.2.tbt"
    assert (names(tmp_path), f"recording to {second}" in done.stderr) == ([second, first], True)
    assert rates_in(report_on(read_trace(str(tmp_path / first)))) == [1 << 18]
    assert (tmp_path / f"report{rank}.json").exists()
    report = Inputs([str(tmp_path)]).report(with_charts=False)
    assert report.steps == 2
    assert [limit for limit in report.limits if limit.endswith(f"{first}, which has a problem.")]


def test_a_default_name_that_gains_a_rank_replaces_nothing(launch, tmp_path):
    assert warnings_of(launch(shared_folders.default_name_gains_a_rank)) == []
    assert names(tmp_path) == ["run.rank1.2.tbt", "run.rank1.tbt"]
    assert {read_trace(str(tmp_path / name)).ended for name in names(tmp_path)} == {"finished"}


@LOCKS
def test_a_job_on_this_machine_is_known_to_run_or_to_be_dead(launch, locks):
    done = launch(shared_folders.job_here, DISK_TYPE=NFS, DISK_LOCKS=locks)
    assert done.stdout.split() == ["running", "refused", "killed", "run.tbt"]


def test_a_process_that_has_the_writers_id_is_not_the_writer(launch):
    assert launch(shared_folders.process_id_reused, DISK_LOCKS="none").stdout == "killed\n"


@pytest.mark.parametrize(
    ("disk", "seen"),
    [
        ({}, "running killed killed"),
        ({"DISK_TYPE": NFS}, "running unknown killed"),
        ({"DISK_TYPE": NFS, "DISK_LOCKS": "none"}, "unknown unknown killed"),
        ({"DISK_LOCKS": "local"}, "unknown unknown unknown"),
    ],
)
def test_a_job_in_another_container_or_on_another_machine(launch, disk, seen):
    assert launch(shared_folders.job_elsewhere, **disk).stdout.split() == seen.split()


def test_an_idle_job_shows_other_machines_that_it_lives_and_keeps_its_trace(launch, tmp_path):
    limit, path = launch(
        shared_folders.idle_job_elsewhere, DISK_TYPE=NFS, DISK_LOCKS="none"
    ).stdout.splitlines()
    assert (limit, path) == ("may-be-running", "run.2.tbt")


@LOCKS
def test_siblings_that_race_for_one_name_each_get_a_file(launch, tmp_path, locks):
    launch(shared_folders.racing_siblings, DISK_TYPE=NFS, DISK_LOCKS=locks)
    traces = [read_trace(str(tmp_path / name)) for name in names(tmp_path)]
    assert [(trace.ended, trace.damage) for trace in traces] == [("finished", [])] * 6


def test_a_job_that_is_killed_while_it_claims_the_name_blocks_no_other(launch, tmp_path):
    assert (launch(shared_folders.killed_while_claiming).stdout, names(tmp_path)) == (
        "run.tbt\n",
        ["run.tbt"],
    )


def test_the_job_does_not_wait_for_a_file_server(launch_recorded, tmp_path):
    done = launch_recorded(shared_folders.calls_to_the_file_server, DISK_TYPE=NFS)
    assert (done.stdout, warnings_of(done)) == ("0\n", [])
    assert os.path.getsize(tmp_path / "run.tbt") > 1 << 19
    trace = trace_in(tmp_path)
    assert (trace.damage, rates_in(report_on(trace))) == ([], [1 << 18])


@pytest.mark.parametrize("disk", [{"DISK_TYPE": NFS}, {"DISK_CANNOT_MAP": 1}])
def test_a_job_that_hangs_and_is_killed_leaves_every_event(launch_recorded, tmp_path, disk):
    assert (
        warnings_of(
            launch_recorded(shared_folders.hangs_until_killed, status=-signal.SIGKILL, **disk)
        )
        == []
    )
    trace = trace_in(tmp_path)
    assert (trace.ended, trace.damage) == ("killed", [])


def test_a_capped_trace_goes_round_without_mapping(launch, tmp_path):
    """It is read after each step, as a kill at that moment would leave it."""
    assert int(launch(shared_folders.capped_trace, DISK_TYPE=NFS).stdout) >= 3
    trace = trace_in(tmp_path)
    assert (trace.ended, trace.steps, trace.damage) == ("finished", 30, [])
    assert 30 * 7001 in [site.live_bytes for site in trace.sites]
    assert 30 * 9000 in [site.calls for site in trace.sites]
    assert (tmp_path / "run.tbt").stat().st_size <= 1 << 20


def test_kill_9_at_random_moments_without_mapping(launch, tmp_path):
    for number, steps in enumerate(
        launch(shared_folders.killed_at_random, DISK_TYPE=NFS).stdout.splitlines()
    ):
        trace = read_trace(str(tmp_path / f"{number}.tbt"))
        assert (trace.ended, trace.damage) == ("killed", [])
        assert trace.steps >= int(steps)
    assert number == 11
