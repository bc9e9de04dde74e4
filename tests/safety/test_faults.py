"""A fault of the disk, or of ours, costs one warning and never the job."""

import signal

import pytest
from jobs import holders_in

from tensorblame.report import report_on
from tensorblame.trace.reader import read_trace

CHURN = "[torch.empty(1) is None for _ in range({})]"


def warnings_of(done):
    lines = done.stderr.splitlines()
    assert not [line for line in lines if line.startswith(("Traceback", "Exception ignored"))]
    return [
        line for line in lines if line.startswith("tensorblame:") and "recording to" not in line
    ]


def trace_in(folder):
    return read_trace(str(folder / "run.tbt"))


@pytest.mark.parametrize("cannot_map", [False, True])
def test_a_disk_that_fills(launch_recorded, tmp_path, cannot_map):
    program = f"leak()\n{CHURN.format(60_000)}\nleak()\nprint('done')"
    disk = {"DISK_CANNOT_MAP": 1} if cannot_map else {}
    done = launch_recorded(program, DISK_ROOM=300_000, **disk)
    assert done.stdout == "done\n"
    assert warnings_of(done)[cannot_map:] == [
        "tensorblame: recording stopped early (No space left on device); the program goes on"
    ]
    trace = trace_in(tmp_path)
    assert trace.damage == [
        "Recording stopped before the program did, so the end of the run is missing."
    ]
    assert holders_in(report_on(trace)) == ["kept[*]"]
    assert "held by    kept[*]" in done.stderr


@pytest.mark.parametrize(
    ("last_line", "status", "ended"),
    [
        ("", 0, "finished"),
        ("1 / 0", 1, "error"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "killed"),
    ],
)
def test_the_ending_is_known_after_recording_gave_up(
    launch_recorded, tmp_path, last_line, status, ended
):
    program = f"""
        from tensorblame.trace.reader import read_trace

        leave_out_heap_walks()
        {CHURN.format(60_000)}
        print(read_trace("run.tbt").ended, flush=True)
        {last_line}
    """
    assert launch_recorded(program, status=status, DISK_ROOM=300_000).stdout == "running\n"
    trace = trace_in(tmp_path)
    assert (trace.ended, len(trace.damage)) == (ended, 1)


CUT_SHORT = (
    "tensorblame: recording stopped early (the trace was cut short, or its file system failed); "
    "the program goes on"
)


# The kernel answers a store past the end as it does one to a stale or full network file.
@pytest.mark.parametrize("later_handler", ["", "faulthandler.enable()"])
def test_a_trace_that_fails_under_its_mapping(launch, tmp_path, later_handler):
    program = f"""
        import faulthandler
        from tensorblame.trace.header import read_header

        faulthandler.disable()
        with tensorblame.profile("run.tbt") as run:
            {later_handler}
            leak()
            {CHURN.format(2000)}
            size = 48 + read_header(Recording.current.file.fd, "").current.length
            os.truncate("run.tbt", size)
            {CHURN.format(60_000)}
        print(run.report().findings[0].holder)
    """
    done = launch(program)
    assert (done.stdout, warnings_of(done)) == ("kept[*]\n", [CUT_SHORT])
    trace = trace_in(tmp_path)
    assert (trace.ended, holders_in(report_on(trace))) == ("finished", ["kept[*]"])


def test_a_trace_that_is_emptied_and_written_over(launch_recorded, tmp_path):
    program = f"""
        with open("run.tbt", "w") as file:
            {CHURN.format(10)}
            file.write("notes " * 20)
        print("done")
    """
    done = launch_recorded(program)
    assert (done.stdout, warnings_of(done)[0]) == ("done\n", CUT_SHORT)
    assert (tmp_path / "run.tbt").read_text() == "notes " * 20


FAULT = """
    file = open("data", "w+b")
    file.truncate(9)
    mapping = __import__("mmap").mmap(file.fileno(), 9)
    file.truncate(0)
    mapping[0]
"""
SENT = "    os.kill(os.getpid(), signal.SIGBUS)"


@pytest.mark.parametrize(
    ("handler", "cause", "status", "printed"),
    [
        ("", FAULT, -signal.SIGBUS, ""),
        ("", SENT, -signal.SIGBUS, ""),
        ("faulthandler.enable()", FAULT, -signal.SIGBUS, "Fatal Python error: Bus error"),
        ("signal.signal(signal.SIGBUS, signal.SIG_IGN)", SENT, 0, ""),
        ("signal.signal(signal.SIGBUS, lambda *_: os.write(2, b'mine'))", SENT, 0, "mine"),
    ],
    ids=["fault", "sent", "faulthandler", "ignored", "handled"],
)
def test_the_programs_own_sigbus_is_its_own(launch, handler, cause, status, printed):
    start = f"import faulthandler\nfaulthandler.disable()\n{handler}\nleave_out_heap_walks()\n"
    done = launch(f"{start}with recording(): pass\nwith recording():\n{cause}", status=status)
    assert done.stderr.partition("\n")[0] == printed


# No room for the name, for the header, and for the first record.
@pytest.mark.parametrize("room", [-1, 0, 4096])
def test_a_disk_that_is_full_from_the_start(launch_recorded, room):
    done = launch_recorded("leak(); print('done'); sys.exit(4)", status=4, DISK_ROOM=room)
    (warning,) = warnings_of(done)
    assert "No space left on device" in warning
    assert done.stdout == "done\n"


@pytest.mark.parametrize(
    "start",
    [
        "with tensorblame.profile('run.tbt') as run: run.step(), run.report(), leak()",
        "with tensorblame.profile() as run: leak()",
        "tensorblame.step(leak)()",
        "tensorblame.install_postmortem(), leak()",
    ],
)
def test_each_way_to_start_outlives_a_full_disk(launch, start):
    ending = "assert run.report().verdict == 'unknown'" if "as run" in start else ""
    (warning,) = warnings_of(launch(f"{start}\n{ending}", DISK_ROOM=0))
    assert "No space left on device" in warning


def test_no_temporary_folder_can_be_written_to(launch):
    program = """
        import io, resource, tempfile
        tempfile.tempdir, sys.stderr = None, io.StringIO()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        with tensorblame.profile() as run:
            torch.ones(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print(sys.stderr.getvalue(), file=sys.__stderr__)
        print(run.report().verdict)
    """
    done = launch(program)
    assert (len(warnings_of(done)), done.stdout) == (1, "unknown\n")


def test_a_mistaken_path_is_an_error_and_leaves_nothing_running(launch):
    program = """
        try:
            with tensorblame.profile("missing/run.tbt"):
                print("ran")
        except tensorblame.TensorblameError as error:
            print(error, Recording.current)
    """
    expected = "cannot write the trace missing/run.tbt: No such file or directory None\n"
    assert launch(program).stdout == expected


def test_a_file_system_that_cannot_map_files(launch_recorded, tmp_path):
    done = launch_recorded("leak()", DISK_CANNOT_MAP=1)
    (warning,) = warnings_of(done)
    assert "cannot map files" in warning
    assert "held by    kept[*]" in done.stderr
    trace = trace_in(tmp_path)
    assert (trace.ended, trace.damage, holders_in(report_on(trace))) == (
        "finished",
        [],
        ["kept[*]"],
    )


def test_a_capped_trace_goes_round_without_mapping(launch, tmp_path):
    """It is read after each step, as a kill at that moment would leave it."""
    program = f"""
        from tensorblame.extension import core
        from tensorblame.trace.header import read_header
        from tensorblame.trace.reader import read_trace

        leave_out_heap_walks()
        kept = []
        with recording("run.tbt", cap=1 << 20) as running:
            for step in range(1, 31):
                kept.append(torch.empty(7001, dtype=torch.uint8))
                {CHURN.format(9000)}
                time.sleep(0.002)
                core.mark_step()
                trace = read_trace("run.tbt")
                assert (trace.steps, trace.damage) == (step, [])
            print(read_header(running.file.fd, "").generation)
    """
    assert int(launch(program, DISK_CANNOT_MAP=1).stdout) >= 3
    trace = trace_in(tmp_path)
    assert (trace.ended, trace.steps, trace.damage) == ("finished", 30, [])
    assert 30 * 7001 in [site.live_bytes for site in trace.sites]
    assert 30 * 9000 in [site.calls for site in trace.sites]
    assert (tmp_path / "run.tbt").stat().st_size <= 1 << 20


def test_kill_9_without_mapping(launch, tmp_path):
    program = f"""
        import random
        from tensorblame.extension import core

        def work(name, steps_done):
            with recording(name, cap=1 << 18):
                for step in range(10**9):
                    {CHURN.format(1000)}
                    time.sleep(0.001)
                    core.mark_step()
                    os.write(steps_done, b".")

        leave_out_heap_walks()
        random.seed(0)
        for number in range(12):
            reading, writing = os.pipe()
            child = os.fork() or work(f"{{number}}.tbt", writing)
            steps = len([os.read(reading, 1) for _ in range(random.randint(1, 50))])
            time.sleep(random.random() / 100)
            os.kill(child, {signal.SIGKILL:d}), os.waitpid(child, 0)
            print(steps)
    """
    for number, steps in enumerate(launch(program, DISK_CANNOT_MAP=1).stdout.splitlines()):
        trace = read_trace(str(tmp_path / f"{number}.tbt"))
        assert (trace.ended, trace.damage) == ("killed", [])
        assert trace.steps >= int(steps)
    assert number == 11


@pytest.mark.parametrize(
    "broken",
    [
        "core.find_instances",  # scans and the inspection of modules both need it
        "core.walk_heap",
        "core.files_since",
        "tensorblame.live.schedule.Schedule.is_due",
        "tensorblame.live.models.find_strays",
        "tensorblame.live.attachment.CudaWatch",
        "tensorblame.conclude.diagnose",
        "tensorblame.conclude.for_stream",
    ],
)
def test_a_bug_of_ours(launch, tmp_path, broken):
    program = f"""
        from tensorblame.extension import core

        {broken} = lambda *_, **__: 1 / 0
        with tensorblame.profile("run.tbt") as run:
            leak({14 if "core" in broken else 3})
        print(run.report().verdict)
    """
    done = launch(program)
    (warning,) = warnings_of(done)
    assert "ZeroDivisionError" in warning
    assert done.stdout in ("problem\n", "unknown\n")
    trace = trace_in(tmp_path)
    assert trace.sites and not trace.damage


def test_a_bug_in_a_rule_is_named_once_and_the_other_rules_still_report(launch_recorded):
    program = """
        def broken(evidence):
            raise KeyError("a bug")

        tensorblame.diagnose.rules._RULES.insert(0, broken)
        leak()
    """
    done = launch_recorded(program)
    assert (done.stderr.count("The rule broken failed"), warnings_of(done)) == (1, [])
    assert "held by    kept[*]" in done.stderr
