"""What a log says about running out of memory."""

from dataclasses import dataclass
from enum import Enum, auto


class Form(Enum):
    """The families of messages. Those of one family share a cause and advice."""

    # PyTorch's GPU allocator, whose figures decide the cause.
    ALLOCATOR = auto()
    ASYNC_ALLOCATOR = auto()
    OVER_AN_EXABYTE = auto()
    EARLY_REJECTION = auto()
    ALLOCATOR_WARNING = auto()
    # Apple's GPU. The figures of an MPS message may make it one of the next three.
    MPS = auto()
    MPS_FULL = auto()
    MPS_WITH_ROOM = auto()
    OVER_MPS_LIMIT = auto()
    METAL_BUFFER = auto()
    # Other refusals by a GPU.
    XPU_BUFFER = auto()
    DRIVER = auto()
    RUNTIME_RESOURCES = auto()
    NVML_ASSERT = auto()
    WRAPPER = auto()
    MATH_LIBRARY = auto()
    NO_ALGORITHM = auto()
    NCCL = auto()
    OTHER_ALLOCATOR = auto()
    NO_BATCH_SIZE = auto()
    MODEL_OFFLOADED = auto()
    UNPLACED = auto()
    # Inference engines.
    VLLM_GPU_IN_USE = auto()
    VLLM_RAM_IN_USE = auto()
    VLLM_SHARED_MEMORY = auto()
    VLLM_KV_CACHE = auto()
    VLLM_WARM_UP = auto()
    SGLANG_GPU_IN_USE = auto()
    SGLANG_KV_CACHE = auto()
    SGLANG_POOL_FULL = auto()
    # Refusals by the host. The figure of a HOST_ALLOCATION may make it a HUGE_HOST_REQUEST.
    HOST_ALLOCATION = auto()
    HUGE_HOST_REQUEST = auto()
    FILE_MAPPING = auto()
    SHARED_MAPPING = auto()
    SHARED_MEMORY = auto()
    NCCL_SHARED_MEMORY = auto()
    LOCKED_MEMORY = auto()
    PAGE_FILE = auto()
    RAY_OBJECT_STORE = auto()
    LIMIT_TOUCHED = auto()
    # Kills for host memory.
    KERNEL_KILL = auto()
    LIMIT_KILL = auto()
    CONTAINER_KILL = auto()
    POD_EVICTION = auto()
    EARLYOOM_KILL = auto()
    OOMD_KILL = auto()
    RAY_KILL = auto()
    DASK_KILL = auto()
    SLURM_KILL = auto()
    LSF_KILL = auto()
    PBS_KILL = auto()
    SGE_KILL = auto()
    CONDOR_KILL = auto()
    CLOUD_KILL = auto()
    NOTEBOOK_KILL = auto()
    # Deaths that memory may or may not have caused.
    SIGKILL = auto()
    SIGBUS = auto()
    # What is easily taken for running out of memory.
    CANCELLED = auto()
    SILENT_DEATH = auto()
    KERNEL_RESOURCES = auto()
    OPEN_FILES = auto()
    STATIC_TLS = auto()
    LIBRARY_START = auto()


class Clue(Enum):
    """Something that a log shows about the job."""

    WINDOWS = auto()
    WSL = auto()
    DATA_PARALLEL = auto()
    PINNING = auto()
    FORK = auto()
    DEVICE_ASSERT = auto()
    EXPANDABLE_SEGMENTS = auto()
    VLLM = auto()
    SGLANG = auto()
    TRAINER = auto()
    LIGHTNING = auto()
    ACCELERATE = auto()
    NOTEBOOK = auto()
    EVALUATION = auto()
    JOINING_OUTPUTS = auto()
    OPTIMIZER_STEP = auto()
    LOADING_MODEL = auto()
    UNFINISHED_LOAD = auto()
    EARLIER_MODEL = auto()


@dataclass(frozen=True, kw_only=True)
class Message:
    """One error. Amounts are bytes, and None where the text does not give them."""

    form: Form
    backend: str = "CUDA"  # or HIP, XPU, NPU, MUSA, MPS and so on
    device: str | None = None
    requested: int | None = None
    total: int | None = None
    free: int | None = None
    allocated: int | None = None
    unallocated: int | None = None  # reserved by PyTorch, and in no tensor
    private_pools: int | None = None  # free blocks, though counted in `allocated`
    limit: int | None = None
    share_of_limit: float | None = None  # where the unit of use and limit is not known
    tokens: int | None = None  # the longest sequence that an engine has room for
    may_hide_limit: bool = False  # no limit was read, yet there may be one
    is_before_2_1: bool = False
    is_like_windows: bool = False  # or WSL, by the figures that it lacks
    process_use: int | None = None  # all that the failing process holds
    processes: tuple[tuple[int, int], ...] = ()  # PID and use; one may be the failing process
    subject: str | None = None  # the library that failed
    victim: tuple[str | None, int] | None = None  # the killed process's name, if plain, and PID


@dataclass(frozen=True)
class LogMatch:
    message: Message
    position: int  # later in the log is greater
    rank: str | None
    is_warning: bool  # logged as a warning or a retry


@dataclass(frozen=True)
class Log:
    matches: tuple[LogMatch, ...]  # the latest few of each form, oldest first
    clues: frozenset[Clue]
