"""`tensorblame fit` without a GPU: bad input, the user's files and processes, and host memory."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from programs.fit import on_cpu, scripts
from support import MIB, command_line, environment
from support.fitting import FORKING, SMALL_HOST, fit
from tensorblame.fit.command import parse_command
from tensorblame.fit.prober import Prober
from tensorblame.model.probe import Order


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "name the script"),
        ((__file__, "--batch", 8), "there is no knob"),
        (("--env", "A=1", __file__), "takes the name of a variable"),
        (("missing.py", "{batch}"), "cannot run missing.py"),
        (("python3", __file__, "{batch}"), "Leave out `python3`"),
        (("-m", "missing", "{batch}"), "no module of that name"),
        (("--memory", "80", __file__, "{batch}"), "not a size such as 80GiB"),
        (("--multiple-of", "0", __file__, "{batch}"), "not a whole number"),
        (("--json", __file__, __file__, "{batch}"), "cannot be both"),
    ],
)
def test_bad_usage(launch, arguments, words):
    assert words in launch("-m", "tensorblame", "fit", *arguments, status=2).stderr


def test_under_a_launcher_it_says_where_it_goes(launch):
    done = launch("-m", "tensorblame", "fit", __file__, "{batch}", status=2, TORCHELASTIC_RUN_ID=1)
    assert "tensorblame fit torchrun" in done.stderr


@pytest.mark.parametrize(
    ("script", "words", "probes"),
    [
        (on_cpu.ignoring_its_knob, ["KNOB changes nothing"], 3),
        (on_cpu.without_steps, ["ended with no step"], 1),
        (on_cpu.with_a_typo, ["  | NameError: name 'nett'", "another reason than memory"], 1),
        (on_cpu.with_a_bug, ["  | RuntimeError: inconsistent", "5, 8, 32 and 224"], 4),
    ],
)
def test_a_script_that_cannot_be_fitted(launch, script, words, probes):
    done = launch(FORKING, "--env", "KNOB", "--memory", "2GiB", script, status=2)
    assert [part for part in words if part not in done.stderr] == []
    assert done.stdout == "" and done.stderr.count("tensorblame: KNOB=") <= probes


def test_a_script_that_never_steps(launch):
    done = launch(FORKING, "--env", "KNOB", "--timeout", 1, on_cpu.waiting, status=2)
    assert "made no step in 1 second" in done.stderr


@pytest.mark.parametrize(
    "program",
    [
        (on_cpu.compiled,),
        (on_cpu.in_two_phases,),
        (on_cpu.recording_itself, 3),
        (on_cpu.with_a_postmortem,),
    ],
)
def test_a_probe_makes_its_steps_and_stops(launch, program):
    answer = fit(launch, *program, flags=SMALL_HOST, status=2)
    assert {probe["steps"] for probe in answer["probes"]} == {20}


def test_host_memory(launch):
    """A sample takes 1 MiB in each of a few tensors."""
    least = fit(launch, scripts.on_the_host, flags=SMALL_HOST, status=2, STEPS=3)["probes"][-1][
        "peak_bytes"
    ]
    limit = least + 150 * MIB
    flags = ("--no-remedies", "--memory", f"{limit >> 10}KiB")
    answer = fit(launch, scripts.on_the_host, flags=flags, STEPS=3)
    assert (answer["device"], answer["limit_bytes"] >> 10) == ("cpu", limit >> 10)
    assert 15 < answer["recommended"] < answer["largest"] < 50
    assert all(
        (one["peak_bytes"] <= limit) == (one["outcome"] == "ran") for one in answer["probes"]
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_process_is_left_behind(tmp_path, number, status):
    (pids := tmp_path / ".cache/pids").parent.mkdir()  # where a probe may write
    pids.touch()
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "tensorblame", "fit", "--env", "KNOB"]
    with subprocess.Popen(
        command + command_line(on_cpu.with_a_daemon),
        cwd=tmp_path,
        env=environment(TMPDIR=str(temporary)),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as fitting:
        wait_until(pids.read_text)
        processes = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        fitting.send_signal(number)
    assert fitting.returncode == status
    if number == signal.SIGINT:
        assert all(map(is_gone, processes)) and not [*temporary.glob("tensorblame-*")]
    wait_until(lambda: all(map(is_gone, processes)))


def test_each_rank_of_torchrun_is_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sitecustomize.py").write_text("print('their own sitecustomize')")
    monkeypatch.setenv("PYTHONPATH", environment(tmp_path)["PYTHONPATH"])
    words = ["torchrun", "--standalone", "--nproc-per-node", "2", *command_line(on_cpu.distributed)]
    probe = Prober(parse_command(words, is_module=False, variable="KNOB"), 200).run(3, Order())
    assert (probe.outcome, probe.steps) == ("ran", 20), probe.output
    assert [(one.rank, one.inputs[-1]) for one in probe.records] == [(0, (3, 8)), (1, (6, 8))]
    assert probe.output.count("their own sitecustomize") == 3
