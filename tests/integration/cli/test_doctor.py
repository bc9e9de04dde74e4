"""`tensorblame doctor`: its live checks on the simulator, and its static ones on made-up facts."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorblame
from tensorblame.doctor import runner as checkup
from tensorblame.doctor.runner import CPU_SOURCES, CUDA_SOURCES
from tensorblame.record.system import driver
from tensorblame.record.system.driver import Gpu, Machine, driver_problems, static_checks

SIMULATOR = Path(__file__).parents[2] / "gpusim" / "run"


def doctor(*, simulated=False, flags=(), **environment):
    """The exit status, each check's status, and the output with its lines joined."""
    inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    done = subprocess.run(
        [*[SIMULATOR] * simulated, sys.executable, *flags, "-m", "tensorblame", "doctor"],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.stderr == ""
    assert max(map(len, done.stdout.splitlines())) <= 80
    rows = re.findall(r"^(ok|warning|FAILED|skipped) +(.+?)  ", done.stdout, re.MULTILINE)
    return done.returncode, {name: status for status, name in rows}, " ".join(done.stdout.split())


def test_every_source_works_on_the_simulator():
    status, checks, output = doctor(simulated=True)
    assert status == 0, output
    for name in ("driver", "kernels", *CPU_SOURCES, *CUDA_SOURCES[:-1]):
        assert checks[name] == "ok", output
    assert checks["NVML"] == "ok" or "torch 2.4." in output
    versions = (
        r"Python 3\.\d+.* torch 2\.\S+ CUDA 1\d\.\d driver \d+\.0, .* CUPTI 1\d\.\S+ \(loaded"
    )
    assert re.match(versions, output), output


def test_no_gpu_is_not_a_failure():
    status, checks, output = doctor(CUDA_VISIBLE_DEVICES="")
    assert status == 0, output
    assert {checks[name] for name in CPU_SOURCES} == {"ok"}
    assert {checks[name] for name in CUDA_SOURCES} == {"skipped"}


def test_no_torch_is_not_a_failure():
    package_folder = str(Path(tensorblame.__file__).parents[1])
    if Path(package_folder, "torch").exists():
        pytest.skip("tensorblame is installed beside torch, which cannot be hidden from it")
    status, checks, output = doctor(flags=["-S"], PYTHONPATH=package_folder)
    assert status == 0, output
    assert "torch not installed" in output
    assert {checks[name] for name in CPU_SOURCES + CUDA_SOURCES} == {"skipped"}


@pytest.mark.parametrize(
    ("refusals", "failed", "words"),
    [
        ("cuptiSubscribe=39,nvmlInit=9", {"CUPTI callbacks", "NVML"}, "another has it"),
        ("cuptiActivityEnable=35", {"CUPTI activity"}, "refused to give kernel records"),
    ],
)
def test_a_refusal_fails_only_its_own_check(refusals, failed, words):
    status, checks, output = doctor(simulated=True, GPUSIM_REFUSE=refusals)
    assert status == 1
    assert {name for name in checks if checks[name] == "FAILED"} == failed, output
    assert words in output
    assert output.count(" fix ") >= len(failed)


@pytest.mark.parametrize(
    ("torch_source", "patience", "words"),
    [
        ("import ctypes; ctypes.string_at(1)", 60, "died of signal 11"),
        ("raise ImportError('libcudnn.so.9 is missing')", 60, "libcudnn.so.9 is missing"),
        ("import os; os._exit(0)", 60, "ended early"),
        ("import time; time.sleep(600)", 6, "had not finished after 6 seconds"),
    ],
    ids=["crash", "error", "silent-exit", "hang"],
)
def test_a_dying_child_is_a_result(tmp_path, monkeypatch, torch_source, patience, words):
    (tmp_path / "torch.py").write_text(torch_source)
    monkeypatch.syspath_prepend(tmp_path)
    result = checkup.examine(patience)
    [failure] = result.failures
    assert (failure.name, words in failure.detail) == ("torch", True), failure
    assert "Install torch again" in failure.remedy
    assert "Python" in result.versions


def test_windows_is_told_what_it_lacks(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        [failure] = checkup.examine().failures
    assert (failure.name, failure.detail) == ("C core", "It needs Linux.")


def machine(capability=(8, 0), architectures="sm_80", **facts):
    facts = {"driver_cuda": (13, 0), "torch_cuda": (13, 0)} | facts
    gpus = [Gpu("Card", capability, 1 << 30)] * 2
    return Machine(architectures=architectures.split(), gpus=gpus, **facts)


@pytest.mark.parametrize(
    ("capability", "architectures", "driver_cuda", "expected"),
    [
        ((8, 9), "sm_75 sm_86 sm_90", (13, 0), "ok"),
        ((12, 1), "sm_100 sm_120", (13, 0), "ok"),
        ((10, 3), "sm_100f", (13, 0), "ok"),
        ((10, 3), "sm_100a", (13, 0), "failed"),
        ((8, 0), "sm_75 sm_86", (13, 0), "failed"),
        ((7, 0), "sm_75 compute_120", (13, 0), "failed"),
        ((12, 0), "sm_90 compute_90a compute_100f", (13, 2), "failed"),
        ((12, 0), "sm_90 compute_90", (13, 2), "warning"),
        ((12, 0), "sm_90 compute_90", (13, 0), "failed"),
    ],
)
def test_kernels_for_the_gpu(capability, architectures, driver_cuda, expected):
    facts = machine(capability, architectures, driver_cuda=driver_cuda, torch_cuda=(13, 2))
    statuses = [(check.name, check.status) for check in static_checks(facts)]
    assert statuses == [("driver", "ok"), ("kernels", expected)]


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        (machine(), []),
        (Machine(is_wsl=True, torch_cuda=(13, 0)), []),
        (machine(driver_cuda=(12, 8)), ["Update the driver to 580 or newer"]),
        (machine(libraries_mismatch=True), ["Reboot"]),
        (machine((7, 0), is_wsl=True), ["no kernels for Card (sm_70)", "WSL"]),
    ],
)
def test_driver_problems(monkeypatch, facts, words):
    monkeypatch.setattr(driver, "read_machine", lambda: facts)
    for problem, expected in zip(driver_problems(), words, strict=True):
        assert expected in problem


def test_driver_problems_leave_a_job_as_it_is():
    program = """if True:
        import gpusim_oracle, torch
        from tensorblame.record.system.driver import driver_problems
        assert driver_problems() == [] and not torch.cuda.is_initialized()
        torch.ones(1, device="cuda")
        before = gpusim_oracle.counts(0), gpusim_oracle.counts(1)
        gpusim_oracle.refuse("nvmlInit", 18)
        [problem] = driver_problems()
        assert "Reboot" in problem
        assert (gpusim_oracle.counts(0), gpusim_oracle.counts(1)) == before
    """
    subprocess.run([SIMULATOR, sys.executable, "-c", program], check=True, timeout=300)
