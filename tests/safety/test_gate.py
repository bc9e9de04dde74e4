"""`--fail-on-leak` passes only a run that is known to have no leak, however the run ends."""

import json
import signal

import pytest
from traces import QUICK_LEAK

GATE = ("--fail-on-leak", "--json", "report.json")
HEALTHY = "train = trainer()\nfor _ in range(14): train()\n"
CANNOT_TELL = "tensorblame: --fail-on-leak cannot tell whether memory leaks"

IN_THREAD = "threading.Thread(target=os._exit, args=[0]).start(); time.sleep(100)"
IN_HANDLER = (
    "signal.signal(signal.SIGTERM, lambda *_: os._exit(0)); signal.raise_signal(signal.SIGTERM)"
)
AT_EXIT = "import atexit; atexit.register(os._exit, 0)"
EXEC = "os.execlp('sh', 'sh', '-c', {!r})"


def report_in(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (IN_THREAD, 3),
        (IN_HANDLER, 3),
        (AT_EXIT, 3),
        ("sys.exit(256)", 3),
        (EXEC.format("true"), 3),
        ("os._exit(5)", 5),
    ],
)
def test_a_leak_is_reported_and_fails(launch_recorded, tmp_path, ending, status):
    done = launch_recorded(f"{QUICK_LEAK}\n{ending}", flags=GATE, status=status)
    assert (done.stderr.count("LEAK"), report_in(tmp_path)["verdict"]) == (1, "problem")


def test_a_job_that_ends_by_os_exit_gets_its_holder_named(launch_recorded, tmp_path):
    launch_recorded("leak(); os._exit(0)", flags=GATE, status=3)
    assert report_in(tmp_path)["findings"][0]["holder"] == "kept[*]"


def test_a_healthy_job_that_ends_by_os_exit_passes(launch_recorded, tmp_path):
    launch_recorded(f"{HEALTHY}os._exit(0)", flags=GATE)
    report = report_in(tmp_path)
    assert (report["verdict"], report["ended"]) == ("healthy", "finished")


@pytest.mark.parametrize(
    "program",
    [
        "leak(3)",
        "leak(3); os._exit(0)",
        "tensorblame.session.conclude.diagnose = None",
        "import atexit; atexit._run_exitfuncs()",
    ],
)
def test_what_cannot_be_judged_does_not_pass(launch_recorded, program):
    done = launch_recorded(f"leave_out_heap_walks()\n{program}", flags=GATE, status=4)
    assert done.stderr.count(CANNOT_TELL) == 1


def test_native_code_that_ends_the_job_does_not_pass(launch_recorded):
    launch_recorded("import ctypes; ctypes.CDLL(None).exit(0)", flags=GATE, status=4)


@pytest.mark.parametrize(("steps", "status"), [(2, 4), (14, 0)])
def test_a_problem_that_is_no_leak(launch_recorded, launch, tmp_path, steps, status):
    program = f"train = trainer()\nfor _ in range({steps}): train()\ntorch.empty(1 << 60)"
    launch_recorded(program, flags=GATE, status=1)
    assert report_in(tmp_path)["verdict"] == "problem"
    report = "from tensorblame.cli.main import main\nsys.exit(main())"
    launch(report, "report", "--fail-on-leak", "run.tbt", status=status)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("true", 4),
        ("exit 7", 7),
        ("kill -TERM $PPID; exec sleep 100", -signal.SIGTERM),  # which is passed on
    ],
)
def test_the_program_after_exec_runs_and_keeps_its_failure(launch_recorded, command, status):
    program = f"leave_out_heap_walks()\n{EXEC.format(f'echo ran; sleep 0.1; {command}')}"
    assert launch_recorded(program, flags=GATE, status=status).stdout == "ran\n"


def test_calls_that_fail_and_those_of_a_child_are_as_without_the_gate(launch_recorded):
    program = f"""
        for call in (lambda: os.execv("missing", ["x"]), lambda: os._exit("0"), os._exit):
            try:
                call()
            except (FileNotFoundError, TypeError) as error:
                print(type(error).__name__, flush=True)
        for leave in (lambda: os._exit(0), sys.exit, lambda: {EXEC.format("true")}):
            print(os.waitpid(os.fork() or leave(), 0)[1], flush=True)
        {QUICK_LEAK}
    """
    done = launch_recorded(program, flags=GATE, status=3)
    assert done.stdout.split() == ["FileNotFoundError", "TypeError", "TypeError", "0", "0", "0"]


@pytest.mark.parametrize(("own", "status"), [(0, 4), (9, 9)])
def test_os_exit_ends_a_job_whose_report_hangs(launch_recorded, own, status):
    program = f"""
        import ctypes
        tensorblame.cli.exits._PATIENCE_SECONDS = 1
        during_scans(lambda: ctypes.PyDLL(None).sleep(1000))  # with the GIL
        os._exit({own})
    """
    launch_recorded(program, flags=GATE, status=status)
