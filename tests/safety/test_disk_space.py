"""A trace takes a small part of the room that there is, and gives it back when that runs short."""

import signal

import pytest
from traces import NFS, STOPPED, TMPFS, rates_in, trace_in, warnings_of

from programs.jobs import holders_in
from programs.safety import disk_space
from tensorblame.report import report_on

MIB = 1 << 20
MAPPED_OR_NOT = pytest.mark.parametrize("disk", [{}, {"DISK_TYPE": NFS}], ids=["local", "nfs"])


def assert_whole(trace, mebibytes):
    assert (trace.ended, trace.damage) == ("finished", [])
    assert mebibytes * 64 in [site.calls for site in trace.sites]


@MAPPED_OR_NOT
def test_a_small_disk(launch_recorded, tmp_path, disk):
    done = launch_recorded(disk_space.size, 25, DISK_FREE=20 * MIB, **disk)
    assert (int(done.stdout) <= 20 * MIB / 64, warnings_of(done)) == (True, [])
    assert_whole(trace_in(tmp_path), 25)


def test_a_leak_is_named_from_a_killed_jobs_trace_on_a_small_disk(launch_recorded, tmp_path):
    launch_recorded(disk_space.leak_until_killed, status=-signal.SIGKILL, DISK_FREE=20 * MIB)
    assert holders_in(report_on(trace_in(tmp_path))) == ["kept[*]"]


def test_ranks_share_the_disk(launch_recorded):
    ranks = {"RANK": 1, "WORLD_SIZE": 8}
    done = launch_recorded(disk_space.size, 4, DISK_FREE=160 * MIB, **ranks)
    assert (int(done.stdout) <= 160 * MIB / 64 / 8, warnings_of(done)[1:]) == (True, [])


def test_every_event_is_kept_only_while_there_is_room(launch_recorded, tmp_path):
    done = launch_recorded(disk_space.size, 9, flags=["--full"], DISK_FREE=20 * MIB)
    assert int(done.stdout) <= 20 * MIB / 8
    assert ["keeps only the latest events" in line for line in warnings_of(done)] == [True]
    assert_whole(trace_in(tmp_path), 9)


def test_a_trace_in_memory_stays_small(launch_recorded, tmp_path):
    done = launch_recorded(disk_space.size_and_peak, 60, DISK_TYPE=TMPFS)
    size, peak = map(int, done.stdout.split())
    assert size <= 8 * MIB + peak / 50
    assert_whole(trace_in(tmp_path), 60)


@pytest.mark.parametrize(
    ("written", "disk"),
    [(6, {}), (12, {}), (6, {"DISK_TYPE": NFS})],
    ids=["first slot", "second slot", "nfs"],
)
def test_a_disk_that_fills_later_gets_its_space_back(launch_recorded, tmp_path, written, disk):
    done = launch_recorded(disk_space.disk_fills_after, written, DISK_FREE=1024 * MIB, **disk)
    before, after = map(int, done.stdout.split())
    assert (before > 4 * MIB, after <= 20 * MIB / 64, warnings_of(done)) == (True, True, [])
    trace = trace_in(tmp_path)
    assert (trace.damage, sum(site.calls for site in trace.sites)) == ([], written * 64 + 164)


@MAPPED_OR_NOT
def test_a_quota_that_is_reached_gets_its_space_back(launch_recorded, tmp_path, disk):
    done = launch_recorded(disk_space.size, 40, DISK_ROOM=20 * MIB, **disk)
    assert (warnings_of(done), (tmp_path / "run.tbt").stat().st_size <= MIB / 2) == ([], True)
    assert_whole(trace_in(tmp_path), 40)


@MAPPED_OR_NOT
def test_a_limit_on_file_size_is_never_passed(launch_recorded, tmp_path, disk):
    assert warnings_of(launch_recorded(disk_space.limited_file_size, **disk)) == []
    assert_whole(trace_in(tmp_path), 5)


def test_a_recording_with_no_path_needs_no_disk(launch):
    done = launch(disk_space.no_path, DISK_ROOM=0, DISK_FREE=0)
    assert (done.stdout, warnings_of(done)) == ("problem\nFalse\n", [])


NO_ROOM = STOPPED.format("No space left on device")


@MAPPED_OR_NOT
def test_a_trace_that_has_no_room_left_stops_and_the_report_is_whole(
    launch_recorded, tmp_path, disk
):
    done = launch_recorded(
        disk_space.leak_before_and_after_churn,
        flags=["--fail-on-leak"],
        status=3,
        DISK_ROOM=300_000,
        **disk,
    )
    assert (warnings_of(done), "28 steps" in done.stderr) == ([NO_ROOM], True)
    trace = trace_in(tmp_path)
    assert [limit.code for limit in trace.damage] == ["stopped-early"]
    assert (trace.steps, rates_in(report_on(trace))) == (14, [1 << 18])


@pytest.mark.parametrize(
    ("status", "ended"), [(0, "finished"), (1, "error"), (-signal.SIGKILL, "killed")]
)
def test_the_ending_is_known_after_the_trace_stopped(launch_recorded, tmp_path, status, ended):
    assert (
        launch_recorded(
            disk_space.end_after_filling, ended, status=status, DISK_ROOM=300_000
        ).stdout
        == "running\n"
    )
    trace = trace_in(tmp_path)
    assert (trace.ended, len(trace.damage)) == (ended, 1)


# No room for the name, for the header, and for the first record.
@pytest.mark.parametrize(
    "disk", [{"DISK_ROOM": -1}, {"DISK_ROOM": 0}, {"DISK_ROOM": 99}, {"DISK_FREE": 0}]
)
def test_a_disk_that_is_full_from_the_start(launch_recorded, disk):
    done = launch_recorded(disk_space.leak_and_exit, 6, status=6, **disk)
    (warning,) = warnings_of(done)
    assert "No space left on device" in warning
    assert (done.stdout, "LEAK" in done.stderr) == ("done\n", True)
