"""What a diagnosis says. The fields are public: they are those of the JSON report."""

from dataclasses import dataclass
from typing import Literal

from tensorblame.model.run_info import ProcessRole
from tensorblame.model.trace import Ending

Kind = Literal[
    "graph-retained",
    "container-growth",
    "hook",
    "cache",
    "cycle",
    "exception-frame",
    "view-pins-storage",
    "stale-model",
    "unregistered-parameter",
    "replica-retained",
    "device-imbalance",
    "host-heap",
    "outside-pytorch",
    "unexplained",
]
Cause = Literal[
    "leak",
    "retained",
    "capacity",
    "request-too-big",
    "fragmentation",
    "held-elsewhere",
    "fraction-cap",
    "free-but-refused",
    "host-memory",
    "unknown",
]
Stage = Literal["set-up", "forward", "backward", "optimizer"]
Severity = Literal["problem", "note"]
Verdict = Literal["problem", "healthy", "unknown"]


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    function: str
    source: str | None  # None if the file is gone or has changed since the run


@dataclass(frozen=True)
class Allocation(Line):
    bytes: int
    module: str | None  # the one under which most of them were allocated


@dataclass(frozen=True)
class Evidence:
    id: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    severity: Severity
    device: str
    bytes: int
    bytes_per_step: int | None = None  # None for memory that is held but does not grow
    steps_left: int | None = None  # at most so many, until the device or the host is full
    summary: str
    holder: str | None = None
    holder_details: tuple[str, ...] = ()
    freed_bytes: int | None = None  # had the holder let go, at the scan that found it
    also_held_by: tuple[str, ...] = ()
    allocated_at: tuple[Allocation, ...] = ()
    stored_at: Line | None = None
    ranks: tuple[int, ...] = ()  # in a merged report, those that have this finding
    processes: tuple[int, ...] = ()  # the ids of those that have it
    fix: str
    fingerprint: str = ""  # the same for this cause in another run, also after lines have moved
    reasons: tuple[Evidence, ...] = ()  # for and against; the first decided
    undecided: bool = False  # growth that may be a leak; it is a note


def sort_key(finding: Finding) -> tuple[bool, bool, int, int]:
    """Orders by severity, then doubt, then rate of growth, then size. Greater is worse."""
    return (
        finding.severity == "problem",
        finding.undecided,
        finding.bytes_per_step or 0,
        finding.bytes,
    )


def is_leak(finding: Finding) -> bool:
    return finding.severity == "problem" and bool(finding.bytes_per_step)


@dataclass(frozen=True)
class Holder:
    """One entry of what holders() returns."""

    holder: str
    scope: str
    device: str
    bytes: int
    freed_bytes: int | None  # on all devices, if this reference went; None if not measured
    also_held_by: tuple[str, ...]


@dataclass(frozen=True)
class ModuleBytes:
    module: str
    bytes: int


@dataclass(frozen=True, kw_only=True)
class PeakTensor:
    """Tensors of one shape and category, from one line and like-numbered layers."""

    bytes: int  # of them all
    count: int | None
    shape: tuple[int, ...] | None
    dtype: str | None
    category: str
    module: str | None
    file: str | None  # these two are the innermost line of the user's code
    line: int | None
    model_line: Line | None  # the innermost outside PyTorch, if that is another


@dataclass(frozen=True)
class Composition:
    categories: dict[str, int]  # largest first; they add up to the whole
    modules: tuple[ModuleBytes, ...]  # the largest, by where their blocks were allocated
    lines: tuple[Allocation, ...]
    tensors: tuple[PeakTensor, ...] = ()  # the largest


@dataclass(frozen=True, kw_only=True)
class Accounts:
    """Bytes on one device, in three sums. None stands for what is not known."""

    used: int | None  # the sum of the next four
    other_processes: int | None
    context: int | None
    outside_pytorch: int | None
    reserved: int  # the sum of the next four
    pending_frees: int | None = None  # where these two are not known, they count as cached
    private_pools: int | None = None
    cached: int
    live: int  # the sum of the next three
    held: int | None = None
    pytorch_own: int | None
    unexplained: int | None = None
    driver_pools: int | None = None  # in no sum: stream-ordered pools, whoever uses them


@dataclass(frozen=True)
class Kernel:
    name: str
    launched_at: Line | None
    module: str | None
    launches: int
    gpu_time_ns: int | None
    streams: tuple[int, ...]


@dataclass(frozen=True)
class Device:
    name: str
    peak_bytes: int
    live_bytes: int
    peak: Composition | None = None
    accounts_at_peak: Accounts | None = None
    accounts_at_end: Accounts | None = None
    refused_requests: int = 0  # whether or not the program caught the error
    kernel_launches: int | None = None  # None if launches were not recorded
    kernels: tuple[Kernel, ...] = ()
    rank: int | None = None  # in a merged report, the one with the highest peak on this device
    process: int | None = None  # likewise, if that is no rank
    timed_launches: int | None = None  # how many of the launches the GPU times cover


@dataclass(frozen=True)
class Host:
    """Bytes of host memory at the last step or scan."""

    limit: int  # the cgroup's, or else all that the machine has
    resident: int
    tensors: int
    pinned: int | None
    numpy_arrays: int
    python_objects: int
    autograd_nodes: int  # a count
    malloc_free: int | None
    workers: int
    others: int | None  # all else that counts against the limit, the workers too


@dataclass(frozen=True)
class Part:
    name: str
    bytes: int


@dataclass(frozen=True)
class StepInput:
    name: str
    shape: tuple[int, ...]
    dtype: str
    largest_before: tuple[int, ...] | None  # its shape in the model's largest earlier call


@dataclass(frozen=True)
class OutOfMemory:
    device: str | None
    requested_bytes: int | None
    cause: Cause
    summary: str
    details: tuple[str, ...]
    advice: tuple[str, ...]  # best first
    ranks: tuple[int, ...] = ()  # in a merged report, those that ran out of memory
    processes: tuple[int, ...] = ()
    # Only a trace tells the rest.
    step: int | None = None
    stage: Stage | None = None
    in_evaluation: bool | None = None
    inputs: tuple[StepInput, ...] = ()
    fixed_bytes: int | None = None  # what a step needs at any batch, allocated yet or not
    fixed_parts: tuple[Part, ...] = ()  # those that are known, even if the sum is not
    batch_parts: tuple[Part, ...] = ()  # what had been allocated that grows with the batch
    usual_peak_bytes: int | None = None  # the highest of the steps that finished
    largest: tuple[PeakTensor, ...] = ()  # the refused tensor, and then those that were live


@dataclass(frozen=True, kw_only=True)
class Rank:
    rank: int
    file: str | None
    verdict: Verdict
    ended: Ending
    steps: int
    peak_bytes: int  # on its fullest GPU, or on the CPU in a job without one
    differences: tuple[str, ...] = ()  # from most other ranks


@dataclass(frozen=True, kw_only=True)
class Process:
    pid: int | None  # these two are not known of a snapshot
    parent: int | None
    role: ProcessRole
    rank: int | None
    file: str | None
    verdict: Verdict
    peak_bytes: int  # as a rank's


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    verdict: Verdict
    steps: int
    step_source: str | None
    ended: Ending
    devices: tuple[Device, ...]
    host: Host | None = None
    findings: tuple[Finding, ...]
    oom: OutOfMemory | None
    limits: tuple[str, ...]
    conclusive: bool = False  # the run was long enough, and its trace whole enough, to show a leak
    world_size: int | None = None  # these two are set for a distributed job
    ranks: tuple[Rank, ...] = ()  # those that are reported on, the most telling first
    processes: tuple[Process, ...] = ()  # likewise
    unlisted_processes: int = 0  # a count of further ones, which have no trace
    knows_peak: bool = False  # every process was recorded, with all of its tensors, to its end
