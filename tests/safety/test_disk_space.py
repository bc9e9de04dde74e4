"""A trace takes a small part of the room that there is, and gives it back when that runs short."""

import signal

import pytest
from jobs import holders_in
from traces import CHURN, KILL, NFS, QUICK_LEAK, STOPPED, TMPFS, rates_in, trace_in, warnings_of

from tensorblame.report import report_on

MIB = 1 << 20
MAPPED_OR_NOT = pytest.mark.parametrize("disk", [{}, {"DISK_TYPE": NFS}], ids=["local", "nfs"])

# Notes fill a trace far sooner than events do.
FILLER = """
        from tensorblame.extension import core

        def fill(mebibytes):
            "Returns the greatest size of the trace meanwhile."
            sizes = []
            for _ in range(mebibytes * 64):
                core.note("filler", bytes(1 << 14)), torch.empty(1)
                sizes.append(os.path.getsize(session.current.file.path))
            core.flush()
            return max(sizes)

        def let_it_look():
            time.sleep(1.5 if "DISK_TYPE" in os.environ else 0.3)
            for _ in range(100):
                torch.empty(1)

        leave_out_heap_walks()
"""


def assert_whole(trace, mebibytes):
    assert (trace.ended, trace.damage) == ("finished", [])
    assert mebibytes * 64 in [site.calls for site in trace.sites]


@MAPPED_OR_NOT
def test_a_small_disk(launch_recorded, tmp_path, disk):
    done = launch_recorded(f"{FILLER}        print(fill(25))", DISK_FREE=20 * MIB, **disk)
    assert (int(done.stdout) <= 20 * MIB / 64, warnings_of(done)) == (True, [])
    assert_whole(trace_in(tmp_path), 25)


def test_a_leak_is_named_from_a_killed_jobs_trace_on_a_small_disk(launch_recorded, tmp_path):
    program = f"{CHURN.format(30_000)}\nleak()\n{KILL}"
    launch_recorded(program, status=-signal.SIGKILL, DISK_FREE=20 * MIB)
    assert holders_in(report_on(trace_in(tmp_path))) == ["kept[*]"]


def test_ranks_share_the_disk(launch_recorded):
    ranks = {"RANK": 1, "WORLD_SIZE": 8}
    done = launch_recorded(f"{FILLER}        print(fill(4))", DISK_FREE=160 * MIB, **ranks)
    assert (int(done.stdout) <= 160 * MIB / 64 / 8, warnings_of(done)[1:]) == (True, [])


def test_every_event_is_kept_only_while_there_is_room(launch_recorded, tmp_path):
    done = launch_recorded(f"{FILLER}        print(fill(9))", flags=["--full"], DISK_FREE=20 * MIB)
    assert int(done.stdout) <= 20 * MIB / 8
    assert ["keeps only the latest events" in line for line in warnings_of(done)] == [True]
    assert_whole(trace_in(tmp_path), 9)


def test_a_trace_in_memory_stays_small(launch_recorded, tmp_path):
    peak = "__import__('resource').getrusage(0).ru_maxrss * 1024"
    done = launch_recorded(f"{FILLER}        print(fill(60), {peak})", DISK_TYPE=TMPFS)
    size, peak = map(int, done.stdout.split())
    assert size <= 8 * MIB + peak / 50
    assert_whole(trace_in(tmp_path), 60)


@pytest.mark.parametrize(
    ("written", "disk"),
    [(6, {}), (12, {}), (6, {"DISK_TYPE": NFS})],
    ids=["first slot", "second slot", "nfs"],
)
def test_a_disk_that_fills_later_gets_its_space_back(launch_recorded, tmp_path, written, disk):
    program = f"""{FILLER}
        before = fill({written})
        os.environ["DISK_FREE"] = "{20 * MIB}"
        let_it_look()
        print(before, fill(1))
    """
    done = launch_recorded(program, DISK_FREE=1024 * MIB, **disk)
    before, after = map(int, done.stdout.split())
    assert (before > 4 * MIB, after <= 20 * MIB / 64, warnings_of(done)) == (True, True, [])
    trace = trace_in(tmp_path)
    assert (trace.damage, sum(site.calls for site in trace.sites)) == ([], written * 64 + 164)


@MAPPED_OR_NOT
def test_a_quota_that_is_reached_gets_its_space_back(launch_recorded, tmp_path, disk):
    done = launch_recorded(f"{FILLER}        fill(40)", DISK_ROOM=20 * MIB, **disk)
    assert (warnings_of(done), (tmp_path / "run.tbt").stat().st_size <= MIB / 2) == ([], True)
    assert_whole(trace_in(tmp_path), 40)


@MAPPED_OR_NOT
def test_a_limit_on_file_size_is_never_passed(launch_recorded, tmp_path, disk):
    program = f"""{FILLER}
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        fill(5)
    """
    assert warnings_of(launch_recorded(program, **disk)) == []
    assert_whole(trace_in(tmp_path), 5)


def test_a_recording_with_no_path_needs_no_disk(launch):
    starts = """
        leave_out_heap_walks()
        with tensorblame.profile() as run:
            leak()
        print(run.report().verdict)
        tensorblame.install_postmortem(), torch.empty(1)
        tensorblame.step(leak)()
        print("(deleted)" in open("/proc/self/maps").read())
    """
    done = launch(starts, DISK_ROOM=0, DISK_FREE=0)
    assert (done.stdout, warnings_of(done)) == ("problem\nFalse\n", [])


NO_ROOM = STOPPED.format("No space left on device")


@MAPPED_OR_NOT
def test_a_trace_that_has_no_room_left_stops_and_the_report_is_whole(
    launch_recorded, tmp_path, disk
):
    program = f"{QUICK_LEAK}\n{CHURN.format(60_000)}\ntime.sleep(0.05)\nleak()"
    done = launch_recorded(program, flags=["--fail-on-leak"], status=3, DISK_ROOM=300_000, **disk)
    assert (warnings_of(done), "28 steps" in done.stderr) == ([NO_ROOM], True)
    trace = trace_in(tmp_path)
    assert [limit.code for limit in trace.damage] == ["stopped-early"]
    assert (trace.steps, rates_in(report_on(trace))) == (14, [1 << 18])


@pytest.mark.parametrize(
    ("last_line", "status", "ended"),
    [("", 0, "finished"), ("1 / 0", 1, "error"), (KILL, -signal.SIGKILL, "killed")],
)
def test_the_ending_is_known_after_the_trace_stopped(
    launch_recorded, tmp_path, last_line, status, ended
):
    program = f"""
        from tensorblame.formats.tbt.reader import read_trace

        leave_out_heap_walks()
        kept = [torch.empty(1) for _ in range(60_000)]
        print(read_trace("run.tbt").ended, flush=True)
        {last_line}
    """
    assert launch_recorded(program, status=status, DISK_ROOM=300_000).stdout == "running\n"
    trace = trace_in(tmp_path)
    assert (trace.ended, len(trace.damage)) == (ended, 1)


# No room for the name, for the header, and for the first record.
@pytest.mark.parametrize(
    "disk", [{"DISK_ROOM": -1}, {"DISK_ROOM": 0}, {"DISK_ROOM": 99}, {"DISK_FREE": 0}]
)
def test_a_disk_that_is_full_from_the_start(launch_recorded, disk):
    done = launch_recorded(f"{QUICK_LEAK}; print('done'); sys.exit(6)", status=6, **disk)
    (warning,) = warnings_of(done)
    assert "No space left on device" in warning
    assert (done.stdout, "LEAK" in done.stderr) == ("done\n", True)
