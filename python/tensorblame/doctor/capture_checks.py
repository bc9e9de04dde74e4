"""Records a known workload, and checks that each capture source saw it. Imports torch."""

from tensorblame.doctor import workload
from tensorblame.doctor.runner import REPORT_IT
from tensorblame.model.checks import Check
from tensorblame.model.limits import LimitCode
from tensorblame.model.trace import Pool, Site, Trace, tensor_space
from tensorblame.record.cuda.cupti import why_disabled
from tensorblame.record.recording import Recording
from tensorblame.record.system.driver import Machine
from tensorblame.session.ownership import Owner, session
from tensorblame.units import size
from tensorblame.wording.limits import word_limit

GPU = "cuda:0"

_OF_CUPTI: tuple[LimitCode, ...] = (
    "no-cupti",
    "records-refused",
    "records-dropped",
    "records-disagree",
)
_TRY_OTHER_TORCH = f"Try another release of torch. {REPORT_IT}"


def record(device: str) -> Trace:
    recording = session.start(Owner.DOCTOR, Recording(users_path=workload.__file__))
    try:
        workload.keep_tensor(device)
    finally:
        trace = recording.stop()
        workload.tensor_for_the_doctor.clear()
    return trace


def cpu_checks(trace: Trace) -> list[Check]:
    blocks = _check_blocks("CPU blocks", trace, "cpu")
    if blocks.status != "ok":
        return [blocks]
    return [blocks, _check_stacks(trace), _check_scan(trace)]


def cuda_checks(trace: Trace, machine: Machine) -> list[Check]:
    reason = why_disabled()
    callbacks = Check("CUPTI callbacks", "skipped", reason) if reason else _check_callbacks(trace)
    activity = Check("CUPTI activity", "skipped", "needs the callbacks")
    if callbacks.status == "ok":
        activity = _check_activity(trace)
    blocks = _check_blocks("CUDA blocks", trace, GPU)
    return [blocks, callbacks, activity, _check_nvml(trace, machine)]


def _limits(trace: Trace, codes: tuple[LimitCode, ...]) -> list[str]:
    return [word_limit(limit) for limit in trace.info.limits if limit.code in codes]


def _failure(name: str, detail: str, remedy: str, trace: Trace, *codes: LimitCode) -> Check:
    """Adds the faults, and the limits of those codes, that may explain it."""
    return Check(name, "failed", " ".join([detail, *_limits(trace, ("fault", *codes))]), remedy)


def _is_from_workload(site: Site) -> bool:
    return any(frame.function == workload.keep_tensor.__name__ for frame in site.frames())


def _block_sites(trace: Trace, device: str) -> list[int]:
    return [
        index
        for index, site in enumerate(trace.sites)
        if site.space == tensor_space(device) and site.live_bytes == workload.BLOCK_BYTES
    ]


def _check_blocks(name: str, trace: Trace, device: str) -> Check:
    tensor = f"tensor of {size(workload.BLOCK_BYTES)} on {device}"
    if _block_sites(trace, device):
        return Check(name, "ok", f"saw a {tensor}")
    return _failure(name, f"A {tensor} was not seen.", _TRY_OTHER_TORCH, trace)


def _check_stacks(trace: Trace) -> Check:
    if any(_is_from_workload(trace.sites[index]) for index in _block_sites(trace, "cpu")):
        return Check("stacks", "ok", "found the function that made it")
    remedy = f"Install tensorblame again with the Python that you run. {REPORT_IT}"
    return _failure("stacks", "The tensor's Python stack is wrong or missing.", remedy, trace)


def _check_scan(trace: Trace) -> Check:
    sites = _block_sites(trace, "cpu")
    groups = trace.scans[-1].groups if trace.scans else []
    for group in groups:
        is_its_item = groups[group.parent].hop.text == workload.HOLDER
        if is_its_item and any(share.site in sites for share in group.shares):
            return Check("heap scan", "ok", "found the object that holds it")
    return _failure("heap scan", "The tensor's holder was not found.", _TRY_OTHER_TORCH, trace)


def _check_callbacks(trace: Trace) -> Check:
    pools = {site.space.pool for site in trace.sites if site.calls and _is_from_workload(site)}
    saw_allocation = bool(pools & {Pool.DRIVER, Pool.DRIVER_HANDLES, Pool.SEGMENTS})
    if saw_allocation and Pool.KERNELS in pools:
        return Check("CUPTI callbacks", "ok", "saw the driver's allocation and a kernel launch")
    missed = "kernel launch" if saw_allocation else "driver's allocation"
    remedy = (
        "Run outside Nsight, cuda-gdb and other profilers, and unset CUDA_INJECTION64_PATH. "
        "Check that torch is built for CUDA 12 or later, and that its own CUPTI is installed."
    )
    return _failure("CUPTI callbacks", f"The {missed} was not seen.", remedy, trace, *_OF_CUPTI)


def _check_activity(trace: Trace) -> Check:
    if not any(site.gpu_time_ns and _is_from_workload(site) for site in trace.sites):
        remedy = (
            "Run outside other profilers, and ask the administrator whether profiling is allowed "
            "on this GPU. Only GPU times are lost: memory is recorded without them."
        )
        detail = "The launch got no GPU time."
        return _failure("CUPTI activity", detail, remedy, trace, *_OF_CUPTI, "records-unjoined")
    if doubts := _limits(trace, _OF_CUPTI):
        return Check("CUPTI activity", "warning", " ".join(doubts), REPORT_IT)
    return Check("CUPTI activity", "ok", "got that kernel's time on the GPU")


def _check_nvml(trace: Trace, machine: Machine) -> Check:
    if machine.nvml_error:
        remedy = (
            "Check that nvidia-smi works and that nvidia-ml-py is installed. A container needs "
            "`utility` in NVIDIA_DRIVER_CAPABILITIES."
        )
        return Check("NVML", "failed", f"NVML does not start: {machine.nvml_error}.", remedy)
    usage = trace.info.usage.get(GPU)
    if usage is None or usage.used is None:
        detail = f"NVML gives no memory figures for {GPU}, so other processes are not seen."
        remedy = (
            "It needs torch 2.5 or newer, a GPU with memory of its own, and on MIG, permission."
        )
        return Check("NVML", "warning", detail, remedy)
    if usage.used_by_others is None:
        detail = "NVML does not tell this process's memory from that of the others."
        remedy = "In a container, share the host's process ids (--pid=host). WSL cannot tell."
        return Check("NVML", "warning", detail, remedy)
    others = size(usage.used_by_others)
    return Check("NVML", "ok", f"{size(usage.used)} used on {GPU}, {others} by other processes")
