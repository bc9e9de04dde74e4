"""What a log says about running out of memory."""

from dataclasses import dataclass
from enum import Enum, auto


class Form(Enum):
    """The kinds of message. Each value names its kind to the user."""

    ALLOCATOR = "PyTorch's out-of-memory error"
    ASYNC_ALLOCATOR = "the cudaMallocAsync backend's out-of-memory error"
    OVER_AN_EXABYTE = "a request for more than an exabyte"
    EARLY_REJECTION = "a rejection under per_process_memory_fraction"
    ALLOCATOR_WARNING = "a warning from PyTorch's allocator"
    MPS = "the MPS backend's out-of-memory error"
    DRIVER = "an out-of-memory error from the driver"
    NVML_ASSERT = "a failed NVML assertion in PyTorch's allocator"
    WRAPPER = "an out-of-memory error passed on from a replica or worker"
    MATH_LIBRARY = "a failed allocation in a CUDA library"
    NO_ALGORITHM = "cuDNN finding no algorithm"
    NCCL = "a failed allocation in NCCL"
    HOST_ALLOCATION = "a refused allocation of host memory"
    KERNEL_KILL = "a kill by the kernel's out-of-memory handler"
    LIMIT_KILL = "a kill at the memory limit of a container or job"
    SLURM_KILL = "a kill at Slurm's memory limit"
    SIGKILL = "a kill with no reason given"


KILLS = frozenset({Form.KERNEL_KILL, Form.LIMIT_KILL, Form.SLURM_KILL, Form.SIGKILL})


class Clue(Enum):
    """Something that the text near an error shows about the job."""

    WINDOWS = auto()
    WSL = auto()
    DATA_PARALLEL = auto()
    PINNING = auto()
    DEVICE_ASSERT = auto()
    EXPANDABLE_SEGMENTS = auto()
    CANCELLED = auto()


@dataclass(frozen=True, kw_only=True)
class Message:
    """One error. Amounts are bytes, and None where the text does not give them."""

    form: Form
    backend: str = "CUDA"  # or HIP, XPU, MPS
    device: str | None = None
    requested: int | None = None
    total: int | None = None
    free: int | None = None
    allocated: int | None = None
    unallocated: int | None = None  # reserved by PyTorch, and in no tensor
    private_pools: int | None = None  # free blocks, though counted in `allocated`
    limit: int | None = None
    share_of_limit: float | None = None  # where the unit of use and limit is not known
    may_hide_limit: bool = False  # no limit was read, yet there may be one
    is_before_2_1: bool = False
    process_use: int | None = None  # all that the failing process holds
    processes: tuple[tuple[int, int], ...] = ()  # PID and use; one may be the failing process
    subject: str | None = None  # the library that failed, or the process that was killed


@dataclass(frozen=True)
class LogMatch:
    message: Message
    position: int  # later in the log is greater
    rank: str | None
    was_survived: bool  # logged as a warning or a retry


@dataclass(frozen=True)
class Log:
    matches: tuple[LogMatch, ...]  # the latest few of each form, oldest first
    clues: frozenset[Clue]
