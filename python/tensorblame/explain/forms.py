"""The opening words of each message. Spaces in them are ignored, as the text is squeezed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from tensorblame.explain import figures
from tensorblame.explain.model import Clue, Form, Message


class Anchor(Enum):
    """Where words that also occur in prose must stand to count as an error."""

    ANYWHERE = auto()
    RAISED = auto()  # at the start of a line, or after a colon or bracket
    LINE_END = auto()
    WHOLE_LINE = auto()


@dataclass(frozen=True)
class Opening:
    words: re.Pattern[str]
    read: Callable[[str], Message]  # gets the text from the opening words on
    anchor: Anchor


def _opening(
    words: str, read: Callable[[str], Message] | Form, anchor: Anchor = Anchor.ANYWHERE
) -> Opening:
    pattern = re.compile(words, re.VERBOSE)
    if not isinstance(read, Form):
        return Opening(pattern, read, anchor)
    on_host = read in (Form.HOST_ALLOCATION, Form.KERNEL_KILL, Form.LIMIT_KILL)
    message = Message(form=read, device="cpu" if on_host else None)
    return Opening(pattern, lambda _: message, anchor)


# Of two that start at the same place, the first wins.
OPENINGS = (
    _opening(r"(?:CUDA|HIP|XPU) out of memory\. Tried to allocate more than", Form.OVER_AN_EXABYTE),
    _opening(r"CUDA out of memory\. Allocation was preemptively", figures.early_rejection),
    _opening(r"(?:CUDA|HIP|XPU) out of memory\. Tried to allocate", figures.allocator),
    _opening(r"(?:CUDA|HIP|XPU) out of memory", figures.allocator, Anchor.RAISED),
    _opening(r"Tried to allocate [\d.]{1,24} \w{3,5} (?:\(|\.) GPU", figures.allocator),
    _opening(r"Allocation on device \d{0,3} would exceed", figures.async_allocator),
    _opening(r"Allocation on device (?<= Error: Allocation on device)", figures.async_allocator),
    _opening(r"Allocation on device", figures.async_allocator, Anchor.LINE_END),
    _opening(r"memory (?:allocation|mapping) failed with OOM on", figures.allocator_warning),
    _opening(r"MPS backend out of memory", figures.mps),
    _opening(r"(?:CUDA|HIP|Cuda) [Ee]rror (?:\[CUDA\])? : out of memory", Form.DRIVER),
    _opening(r"CUDA driver error: out of memory|\[CUDA\]: out of memory", Form.DRIVER),
    _opening(r"cuda runtime error \(2\) : out of memory|CUDA_ERROR_OUT_OF_MEMORY", Form.DRIVER),
    _opening(
        r"NVML_SUCCESS == r INTERNAL ASSERT FAILED (?! at [\w/.:-]{0,200}? (?<!Allocator) \.cpp)",
        Form.NVML_ASSERT,
    ),
    _opening(r"Caught OutOfMemoryError in", figures.wrapper),
    _opening(r"CU(?:BLAS|SOLVER|SPARSE|DNN|FFT) (?:_STATUS)? _ALLOC_FAILED", figures.math_library),
    _opening(r"CUDNN_STATUS_ [A-Z_]{0,30}? DEVICE_ALLOCATION_FAILED", figures.math_library),
    _opening(r"Unable to find a valid cuDNN algorithm", Form.NO_ALGORITHM),
    _opening(r"[Uu]nable to find an engine to execute", Form.NO_ALGORITHM),
    _opening(r"Cuda failure 2? out of memory|Failed to CUDA [cm]alloc", figures.nccl),
    _opening(r"DefaultCPUAllocator: (?:cant allocate|not enough) memory", figures.host_allocation),
    _opening(r"Unable to allocate [\d.]{1,9} [KMGTPE]iB for an array", figures.host_allocation),
    _opening(r"MemoryError", Form.HOST_ALLOCATION, Anchor.WHOLE_LINE),
    _opening(r"Errno 12\] Cannot allocate memory|WinError 1455\]", Form.HOST_ALLOCATION),
    _opening(r"(?:Memory cgroup o|O)ut of memory: Kill(?:ed)? process", figures.kernel_kill),
    _opening(r"(?<!child) Killed process \d+ \([^()]{1,30}\) total-vm", figures.kernel_kill),
    _opening(r"invoked oom-killer:|oom-kill:constraint=", Form.KERNEL_KILL),
    _opening(r"killed by the OOM killer|Failed with result oom-kill", Form.KERNEL_KILL),
    _opening(r"memory: usage \d{1,19} kB, limit \d{1,12} kB", figures.cgroup_limit),
    _opening(r"[Rr]eason: OOMKilled|OOMKilled: true|\d/\d OOMKilled", Form.LIMIT_KILL),
    _opening(r"Detected [1-9]\d{0,8} oom[-_]kill event", figures.slurm_kill),
    _opening(r"tasks? [\d,-]{1,80} : Out Of Memory", figures.slurm_kill),
    _opening(r"Exceeded (?:job|step) memory limit|exceeded memory limit \(\d", figures.slurm_kill),
    _opening(r"State [:=] OUT_OF_MEMORY|OUT_OF_ME(?:MORY|\+) \|? 0:125", figures.slurm_kill),
    _opening(r"Killed (?:: 9)?", Form.SIGKILL, Anchor.WHOLE_LINE),
    _opening(r"line \d{1,6} : \d{1,10} Killed|task \d{1,6} : Killed", Form.SIGKILL),
    _opening(r"killed by signal: Killed|Signal 9 \(SIGKILL\)|with signal SIGKILL", Form.SIGKILL),
    _opening(r"exitcode : -9 (?!\d)|exit code :? 137 (?!\d)|Signals\.SIGKILL: 9", Form.SIGKILL),
)

# Each opening holds one of these. Text that has none is passed over at the speed of a search.
KEYWORDS = tuple(
    word.replace(" ", "").encode()
    for word in (
        *("of memory", "MemoryError", "Of Memory", "OUT_OF_ME", "memory limit", "allocate memory"),
        *("to allocate", "Allocation on", "with OOM", "NVML_SUCCESS", "ALLOC", "nable to find a"),
        *("Failed to CUDA", "CPUAllocator", "WinError 1455", "memory: usage", "oom-kill"),
        *("oom_kill", "OOM killer", "Killed", "SIGKILL", "code: -9", "code 137", "code: 137"),
        *("Traceback", "slurmstepd"),  # in case the message's own keyword is split
        *("CANCELLED AT", "device-side assert triggered"),  # clues that may stand far from errors
    )
)


def _clue(words: str) -> re.Pattern[str]:
    """For text that is not squeezed, where a space may be a line end or a dropped no-break one."""
    return re.compile(words.replace(" ", r"\s*"))


# PyTorch's own hints must not match.
CLUES = {
    Clue.WINDOWS: _clue(r'File \\?"[A-Za-z]:[\\/]|\\site-packages\\|WinError'),
    Clue.WSL: _clue(r"/mnt/[c-e]/|WSL2|has 17179869184\.00 GiB"),
    Clue.DATA_PARALLEL: _clue(r"Error in replica \d|parallel[\\/]+data_parallel\.py"),
    Clue.PINNING: _clue(r"pin memory thread|pin_memory(?:\.py|\()"),
    Clue.DEVICE_ASSERT: _clue(r"device-side assert triggered|\] Assertion `"),
    Clue.EXPANDABLE_SEGMENTS: _clue(r"expandable_segments: memory mapping failed"),
    Clue.CANCELLED: _clue(r"CANCELLED AT \S{1,40} DUE TO (?:TIME LIMIT|PREEMPTION)"),
}
