"""Whether the driver, the GPUs and this build of torch suit each other.

Nothing here imports torch, starts CUDA, launches a kernel or allocates on a device.
"""

import ctypes
import os
import platform
import re
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorblame.model.checks import Check

Version = tuple[int, int]

KERNELS_CHECK = "kernels"

_FIRST_DRIVER_FOR_CUDA = {11: 450, 12: 525, 13: 580}
_NVML_VERSION_MISMATCH = 18
_TORCH_BUILDS = "pytorch.org/get-started"


class Gpu(NamedTuple):
    name: str
    capability: Version
    total_bytes: int


@dataclass
class Machine:
    """None and empty stand for what is absent, or could not be read."""

    driver_cuda: Version | None = None  # the newest CUDA that the driver supports
    driver_release: str | None = None
    nvml_error: str | None = None
    libraries_mismatch: bool = False  # the driver's libraries and its kernel module
    installed_gpus: int = 0  # by NVML, so hidden ones too
    is_wsl: bool = False
    torch_cuda: Version | None = None
    architectures: list[str] = field(default_factory=list)  # as in torch.cuda.get_arch_list()
    gpus: list[Gpu] = field(default_factory=list)  # known once CUDA has started


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def driver_problems() -> list[str]:
    """What is wrong with this machine, each with its remedy. Safe inside a running job."""
    checks = static_checks(read_machine())
    return [f"{check.detail} {check.remedy}" for check in checks if check.remedy]


# Reading


def read_machine() -> Machine:
    machine = Machine(_driver_cuda(), is_wsl="microsoft" in platform.release().lower())
    _read_nvml(machine)
    if torch := sys.modules.get("torch"):
        _read_torch(machine, torch)
    return machine


def _driver_cuda() -> Version | None:
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed or not version else (version.value // 1000, version.value % 1000 // 10)


def _read_nvml(machine: Machine) -> None:
    try:
        import pynvml
    except ImportError:
        machine.nvml_error = "nvidia-ml-py is not installed"
        return
    try:
        pynvml.nvmlInit()
        try:
            machine.driver_release = os.fsdecode(pynvml.nvmlSystemGetDriverVersion())
            machine.installed_gpus = pynvml.nvmlDeviceGetCount()
        finally:
            pynvml.nvmlShutdown()  # NVML counts its users, so this ends only our use
    except pynvml.NVMLError as error:
        machine.nvml_error = str(error)
        machine.libraries_mismatch = error.value == _NVML_VERSION_MISMATCH


def _read_torch(machine: Machine, torch: Any) -> None:
    if not torch.version.cuda:
        return
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    machine.torch_cuda = (major, minor)
    if torch.cuda.is_initialized():
        machine.architectures = torch.cuda.get_arch_list()
        devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        machine.gpus = [Gpu(gpu.name, (gpu.major, gpu.minor), gpu.total_memory) for gpu in devices]


# Judging


def static_checks(machine: Machine) -> list[Check]:
    """Only those that apply. A check has a remedy unless it passed."""
    checks = [_check_driver(machine)]
    if machine.architectures:
        models = {(gpu.name, gpu.capability): gpu for gpu in machine.gpus}
        checks += [_check_kernels(machine, gpu) for gpu in models.values()]
    if machine.is_wsl and machine.driver_cuda:
        detail = (
            "Under WSL, Windows programs share the GPU's memory unseen, and pinned memory is "
            "limited."
        )
        remedy = "Look for them in Task Manager, and try pin_memory=False if pinning fails."
        checks.append(Check("WSL", "warning", detail, remedy))
    return [check for check in checks if check]


def _check_driver(machine: Machine) -> Check | None:
    if machine.libraries_mismatch:
        detail = "The NVIDIA driver's libraries and its kernel module are of different versions."
        return Check("driver", "failed", detail, "Reboot, to finish the driver's update.")
    if not (machine.driver_cuda and machine.torch_cuda):
        return None
    supported, needed = dotted(machine.driver_cuda), dotted(machine.torch_cuda)
    # Within a major version, a program may be newer than the driver.
    if machine.driver_cuda[0] >= machine.torch_cuda[0]:
        return Check("driver", "ok", f"new enough for CUDA {needed}")
    release = _FIRST_DRIVER_FOR_CUDA.get(machine.torch_cuda[0])
    return Check(
        "driver",
        "failed",
        f"The driver supports CUDA {supported}, and this torch is built for CUDA {needed}.",
        f"Update the driver{f' to {release} or newer' if release else ''}, or install a torch "
        f"built for CUDA {machine.driver_cuda[0]} ({_TORCH_BUILDS}).",
    )


def _runs_on(architecture: str, capability: Version) -> bool:
    """Machine code (sm_) runs within its major version, and PTX (compute_) on anything newer.
    The suffix `a` ties either to one GPU, and `f` to one major version."""
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", architecture)
    if not match:
        return False
    built = (int(match[2]), int(match[3]))
    if match[4] == "a":
        return capability == built
    crosses_majors = match[1] == "compute" and not match[4]
    return capability >= built and (crosses_majors or capability[0] == built[0])


def _check_kernels(machine: Machine, gpu: Gpu) -> Check:
    usable = [name for name in machine.architectures if _runs_on(name, gpu.capability)]
    target = f"{gpu.name} (sm_{gpu.capability[0]}{gpu.capability[1]})"
    remedy = f"Install a torch that is built for this GPU ({_TORCH_BUILDS})."
    if any(name.startswith("sm_") for name in usable):
        return Check(KERNELS_CHECK, "ok", f"built for {target}")
    if not usable:
        built = ", ".join(machine.architectures)
        detail = f"This torch has no kernels for {target}, only for {built}."
        return Check(KERNELS_CHECK, "failed", detail, remedy)
    if machine.driver_cuda and machine.torch_cuda and machine.driver_cuda < machine.torch_cuda:
        detail = f"This torch has only PTX for {target}, which the driver is too old to compile."
        return Check(KERNELS_CHECK, "failed", detail, remedy)
    detail = f"This torch has only PTX for {target}, so each kernel is compiled on first use."
    return Check(KERNELS_CHECK, "warning", detail, remedy)
