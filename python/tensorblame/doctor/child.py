"""The doctor's examination, in the order that loses least to a crash. See runner.py."""

import contextlib
import ctypes
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import resource
from typing import Any

from tensorblame.doctor.runner import CPU_SOURCES, CUDA_SOURCES, REPORT_IT, Log
from tensorblame.errors import TensorblameError
from tensorblame.model.checks import Check
from tensorblame.record.system.driver import (
    KERNELS_CHECK,
    Machine,
    dotted,
    read_machine,
    static_checks,
)
from tensorblame.units import size

_CHECK_DRIVER = "Check that nvidia-smi works, and that this user may open /dev/nvidia*."


def main(log_fd: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open(log_fd, "w", encoding="ascii") as file:
        log = Log(file)
        _examine(log)
        log.stage("exit", REPORT_IT)
        log.finish()


def _examine(log: Log) -> None:
    log.version("Python", f"{platform.python_version()} ({platform.python_implementation()})")
    torch = _import_torch(log)
    log.stage("driver", _CHECK_DRIVER)
    machine = read_machine()
    _log_versions(log, machine)
    obstacle = _load_core(log) or (None if torch else "needs torch")
    if obstacle:
        log.skip(CPU_SOURCES, obstacle)
    else:
        _check_cpu(log)
    cuda_obstacle = _start_cuda(log, torch, machine) if torch else obstacle
    log.stage("driver", _CHECK_DRIVER)
    machine = read_machine()
    _log_gpus(log, machine)
    static = static_checks(machine)
    log.check(*static)
    if any(check.name == KERNELS_CHECK and check.status == "failed" for check in static):
        cuda_obstacle = "needs kernels for the GPU"
    if reason := obstacle or cuda_obstacle:
        log.skip(CUDA_SOURCES, reason)
    else:
        _check_cuda(log, machine)


def _import_torch(log: Log) -> Any:
    if importlib.util.find_spec("torch") is None:
        log.version("torch", "not installed; `report` and `explain` work without it")
        return None
    log.stage("torch", 'Install torch again: `python -c "import torch"` must work.')
    import torch

    log.version("torch", str(torch.__version__))
    log.version("CUDA", torch.version.cuda or "none: this torch is not built for NVIDIA's CUDA")
    return torch


def _load_core(log: Log) -> str | None:
    log.stage("C core", REPORT_IT)
    try:
        importlib.import_module("tensorblame.extension")
    except TensorblameError as error:
        log.check(Check("C core", "failed", str(error)))
        return "needs the C core"
    log.check(Check("C core", "ok", "loads"))
    return None


def _check_cpu(log: Log) -> None:
    log.stage("CPU recording", f"Try another release of torch. {REPORT_IT}")
    from tensorblame.doctor import capture_checks

    log.check(*capture_checks.cpu_checks(capture_checks.record("cpu")))


def _start_cuda(log: Log, torch: Any, machine: Machine) -> str | None:
    """Returns why there is no CUDA to check."""
    if machine.torch_cuda is None:
        if machine.installed_gpus:
            remedy = "To use it, install a CUDA build of torch (pytorch.org/get-started)."
            log.check(Check("CUDA", "warning", "This torch cannot use the NVIDIA GPU.", remedy))
        return "needs a CUDA build of torch"
    if machine.driver_cuda is None and not machine.installed_gpus:
        return "no GPU"
    log.stage("CUDA", _CHECK_DRIVER)
    try:
        torch.cuda.init()
    except RuntimeError as error:
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
        if is_hidden or not (machine.installed_gpus or os.path.exists("/dev/nvidia0")):
            return "no GPU"
        detail = f"CUDA does not start: {str(error).partition(chr(10))[0]}"
        log.check(Check("CUDA", "failed", detail, f"Check CUDA_VISIBLE_DEVICES. {_CHECK_DRIVER}"))
        return "needs CUDA"
    return None


def _check_cuda(log: Log, machine: Machine) -> None:
    from tensorblame.doctor import capture_checks, workload
    from tensorblame.record.cuda.cupti import why_disabled

    # First with no recording, to tell a full or broken GPU from a fault of ours.
    log.stage(
        "CUDA", "torch cannot use cuda:0 by itself. See nvidia-smi for what else is using it."
    )
    workload.try_device(capture_checks.GPU)
    log.stage(
        "CUDA recording", f"Run outside other profilers, or set TENSORBLAME_NO_CUPTI=1. {REPORT_IT}"
    )
    trace = capture_checks.record(capture_checks.GPU)
    log.check(*capture_checks.cuda_checks(trace, machine))
    if not why_disabled() and (loaded := _loaded_cupti()):
        log.version("CUPTI", f"{_cupti_wheel(machine) or 'not from a wheel'} ({loaded})")


def _log_versions(log: Log, machine: Machine) -> None:
    driver = "not found"
    if machine.driver_cuda:
        release = machine.driver_release or "release unknown"
        driver = f"{release}, for CUDA up to {dotted(machine.driver_cuda)}"
    log.version("driver", driver)
    if machine.torch_cuda:
        log.version("CUPTI", _cupti_wheel(machine) or "not from a wheel")


def _log_gpus(log: Log, machine: Machine) -> None:
    for index, gpu in enumerate(machine.gpus):
        log.version(f"cuda:{index}", f"{gpu.name}, {size(gpu.total_bytes)}")
    if not machine.gpus:
        installed = machine.installed_gpus
        log.version("GPU", f"{installed} installed, none in use by torch" if installed else "none")


def _cupti_wheel(machine: Machine) -> str | None:
    major = machine.torch_cuda[0] if machine.torch_cuda else None
    for name in (f"nvidia-cuda-cupti-cu{major}", "nvidia-cuda-cupti"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if (version := importlib.metadata.version(name)).startswith(f"{major}."):
                return version
    return None


def _loaded_cupti() -> str | None:
    """Only once CUDA works: some versions crash on any call without a driver."""
    for soname in ("libcupti.so.13", "libcupti.so.12"):
        with contextlib.suppress(OSError):
            version = ctypes.c_uint32()
            ctypes.CDLL(soname, mode=os.RTLD_NOLOAD).cuptiGetVersion(ctypes.byref(version))
            return f"loaded: {soname}, API {version.value}"
    return None
