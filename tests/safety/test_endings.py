"""However a job ends, it ends as it would have, and its trace can be read."""

import signal

import pytest
from jobs import holders_in

from tensorblame.formats.tbt.reader import read_trace
from tensorblame.report import report_on

INTERRUPT = "os.kill(os.getpid(), signal.SIGINT)"


def trace_in(folder):
    trace = read_trace(str(folder / "run.tbt"))
    assert trace.damage == []
    return trace


@pytest.mark.parametrize(
    ("ending", "status", "ended"),
    [
        ("os._exit(5)", 5, "killed"),
        ("sys.exit(6)", 6, "error"),
        (f"{INTERRUPT}; time.sleep(100)", -signal.SIGINT, "error"),
    ],
)
def test_the_status_is_the_jobs_own(launch, tmp_path, ending, status, ended):
    done = launch(f"with tensorblame.profile('run.tbt'):\n    leak()\n    {ending}", status=status)
    report = report_on(trace_in(tmp_path))
    assert (report.ended, holders_in(report)) == (ended, ["kept[*]"])
    assert ("LEAK" in done.stderr) == (ended != "killed")


@pytest.mark.parametrize(
    "function",
    [
        "record.attachment.adopt_cpu_tensors",  # the scan at the start
        "record.scan.scanner.Scanner.scan_if_due",
        "record.scan.scanner.Scanner.scan",  # here only the scan at the end
        "record.recording.read_own_recording",
        "session.conclude.diagnose",
    ],
)
def test_ctrl_c_inside_our_code_reaches_the_program_and_ends_the_recording(launch, function):
    owner, _, name = f"tensorblame.{function}".rpartition(".")
    program = f"""
        from torch.optim.optimizer import _global_optimizer_post_hooks as optimizer_hooks

        def interrupt(*args, **kwargs):
            {owner}.{name} = original
            {INTERRUPT}
            time.sleep(0.05)
            return original(*args, **kwargs)

        def state():
            return os.listdir("/proc/self/fd"), threading.excepthook, [*optimizer_hooks.values()]

        leave_out_heap_walks()
        original, {owner}.{name} = {owner}.{name}, interrupt
        before = state()
        try:
            with tensorblame.profile():
                leak({14 if "due" in name else 1})
        except KeyboardInterrupt:
            print("interrupted", state() == before)
        with tensorblame.profile() as run:
            leak(3)
        print(run.report().steps)
    """
    assert launch(program).stdout == "interrupted True\n3\n"


def test_ctrl_c_during_the_last_scan_names_the_trace(launch_recorded, tmp_path):
    done = launch_recorded(f"leak()\nduring_scans(lambda: {INTERRUPT})", status=-signal.SIGINT)
    assert done.stderr.endswith("For the report: tensorblame report run.tbt\n")
    report = report_on(trace_in(tmp_path))
    assert (report.ended, holders_in(report)) == ("finished", ["kept[*]"])


def test_ctrl_c_while_python_waits_for_a_thread_still_gives_the_report(launch_recorded):
    program = """
        def linger():
            while "_shutdown" not in str(sys._current_frames()[threading.main_thread().ident]):
                time.sleep(0.01)
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)

        leak()
        threading.Thread(target=linger).start()
    """
    assert "held by    kept[*]" in launch_recorded(program).stderr


def test_a_leak_under_twenty_thousand_frames(launch):
    program = """
        def descend(depth):
            return descend(depth - 1) if depth else leak()

        def main():
            with tensorblame.profile() as run:
                descend(20_000)
            print(holders_in(run.report()))

        sys.setrecursionlimit(21_000)
        threading.stack_size(256 << 20)  # CPython 3.10 recurses in C
        threading.Thread(target=main).start()
    """
    assert launch(program).stdout == "['kept[*]']\n"


def test_recording_works_right_up_to_the_recursion_limit(launch):
    program = """
        from tensorblame import holders

        def descend():
            "Tries at each depth on the way back, until there is room to begin."
            try:
                return descend()
            except RecursionError:
                failures.append(None)
            with run:
                kept.append(torch.ones(1 << 20))
            return run.report(), holders()

        failures, kept, run, limit = [], [], tensorblame.profile(), sys.getrecursionlimit()
        report, held = descend()
        assert len(failures) < 8 and sys.getrecursionlimit() == limit, failures
        print(len(kept), report.devices[0].live_bytes >> 20, held[0].holder)
    """
    done = launch(program)
    assert done.stdout == "1 4 kept[0]\n"
    assert "tensorblame:" not in done.stderr
