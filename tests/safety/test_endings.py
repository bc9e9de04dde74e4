"""However a job ends, it ends as it would have, and its trace can be read."""

import signal

import pytest

from programs.jobs import holders_in
from programs.safety import endings
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.report import report_on


def trace_in(folder):
    trace = read_trace(str(folder / "run.tbt"))
    assert trace.damage == []
    return trace


@pytest.mark.parametrize(
    ("ending", "status", "ended"),
    [
        ("os._exit", 5, "error"),
        ("kill", -signal.SIGKILL, "killed"),
        ("sys.exit", 6, "error"),
        ("ctrl-c", -signal.SIGINT, "error"),
    ],
)
def test_the_status_is_the_jobs_own(launch, tmp_path, ending, status, ended):
    done = launch(endings.end_inside_profile, ending, status=status)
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
        "session.conclude.report_on",
    ],
)
def test_ctrl_c_inside_our_code_reaches_the_program_and_ends_the_recording(launch, function):
    assert (
        launch(endings.ctrl_c_inside, f"tensorblame.{function}").stdout == "interrupted True\n3\n"
    )


def test_ctrl_c_during_the_last_scan_names_the_trace(launch_recorded, tmp_path):
    done = launch_recorded(endings.ctrl_c_in_the_last_scan, status=-signal.SIGINT)
    assert done.stderr.endswith("For the report: tensorblame report run.tbt\n")
    report = report_on(trace_in(tmp_path))
    assert (report.ended, holders_in(report)) == ("finished", ["kept[*]"])


def test_ctrl_c_while_python_waits_for_a_thread_still_gives_the_report(launch_recorded):
    assert "held by    kept[*]" in launch_recorded(endings.ctrl_c_at_shutdown).stderr


def test_a_leak_under_twenty_thousand_frames(launch):
    assert launch(endings.deep_stack).stdout == "['<thread work>.kept[*]']\n"


def test_recording_works_right_up_to_the_recursion_limit(launch):
    done = launch(endings.at_the_recursion_limit)
    assert done.stdout == "1 4 kept[0]\n"
    assert "tensorblame:" not in done.stderr
