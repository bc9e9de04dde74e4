"""`--fail-on-leak` passes only a run that is known to have no leak, however the run ends."""

import json
import signal

import pytest

from programs.safety import gate
from support import cli

GATE = ("--fail-on-leak", "--json", "report.json")
CANNOT_TELL = "tensorblame: --fail-on-leak cannot tell whether memory leaks"


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit in a thread", 3),
        ("os._exit in a handler", 3),
        ("os._exit at exit", 3),
        ("sys.exit(256)", 3),
        ("exec", 3),
        ("os._exit(5)", 5),
    ],
)
def test_a_leak_is_reported_and_fails(launch_recorded, tmp_path, ending, status):
    done = launch_recorded(gate.leaking_unscanned, 14, ending, flags=GATE, status=status)
    assert (done.stderr.count("LEAK"), report_in(tmp_path)["verdict"]) == (1, "problem")


def test_a_job_that_ends_by_os_exit_gets_its_holder_named(launch_recorded, tmp_path):
    launch_recorded(gate.leaking, 14, "os._exit(0)", flags=GATE, status=3)
    assert report_in(tmp_path)["findings"][0]["holder"] == "kept[*]"


def test_a_healthy_job_that_ends_by_os_exit_passes(launch_recorded, tmp_path):
    launch_recorded(gate.healthy, 14, "os._exit(0)", flags=GATE)
    report = report_in(tmp_path)
    assert (report["verdict"], report["ended"]) == ("healthy", "finished")


@pytest.mark.parametrize(
    ("steps", "ending"),
    [(3, "return"), (3, "os._exit(0)"), (0, "no diagnosis"), (0, "atexit run early")],
)
def test_what_cannot_be_judged_does_not_pass(launch_recorded, steps, ending):
    done = launch_recorded(gate.leaking_unscanned, steps, ending, flags=GATE, status=4)
    assert done.stderr.count(CANNOT_TELL) == 1


def test_native_code_that_ends_the_job_does_not_pass(launch_recorded):
    launch_recorded(gate.only_ending, "native exit", flags=GATE, status=4)


@pytest.mark.parametrize(("steps", "status"), [(2, 4), (14, 0)])
def test_a_problem_that_is_no_leak(launch_recorded, launch, tmp_path, steps, status):
    launch_recorded(gate.healthy, steps, "out of memory", flags=GATE, status=1)
    assert report_in(tmp_path)["verdict"] == "problem"
    launch("-m", "tensorblame", "report", "--fail-on-leak", "run.tbt", status=status)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("true", 4),
        ("exit 7", 7),
        ("kill -TERM $PPID; exec sleep 100", -signal.SIGTERM),  # which is passed on
    ],
)
def test_the_program_after_exec_runs_and_keeps_its_failure(launch_recorded, command, status):
    command = f"echo ran; sleep 0.1; {command}"
    assert launch_recorded(gate.replaced_by, command, flags=GATE, status=status).stdout == "ran\n"


def test_calls_that_fail_and_those_of_a_child_are_as_without_the_gate(launch_recorded):
    done = launch_recorded(gate.failed_calls_and_children, flags=GATE, status=3)
    assert done.stdout.split() == ["FileNotFoundError", "TypeError", "TypeError", "0", "0", "0"]


@pytest.mark.parametrize(("own", "status"), [(0, 4), (9, 9)])
def test_os_exit_ends_a_job_whose_report_hangs(launch_recorded, own, status):
    launch_recorded(gate.report_that_hangs, own, flags=GATE, status=status)


@pytest.mark.parametrize(("limit", "status"), [("1GiB", 0), ("1KiB", 3)])
def test_a_budget_needs_no_steps(launch_recorded, launch, limit, status):
    launch_recorded(gate.healthy, 2, "return", flags=["--max-peak", limit], status=status)
    launch("-m", "tensorblame", "report", "--max-peak", limit, "run.tbt", status=status)


def test_a_budget_passes_no_job_that_was_not_seen_whole(launch_recorded, launch, tmp_path):
    launch_recorded(gate.healthy, 2, "out of memory", status=1)
    launch("-m", "tensorblame", "report", "--max-peak", "1GiB", "run.tbt", status=4)
    done = cli("run", "--max-peak", "1GiB", "-m", "string", cwd=tmp_path)
    assert (done.returncode, "--max-peak cannot tell" in done.stderr) == (4, True)


@pytest.mark.parametrize("size", ["20", "much", "0GiB"])
def test_a_budget_that_is_no_size(size):
    done = cli("run", "--max-peak", size, "-m", "string")
    assert (done.returncode, f"'{size}' is not a size such as" in done.stderr) == (2, True)
