"""What a diagnosis says. These classes are public, and their fields are the JSON report's."""

from dataclasses import dataclass
from typing import Literal

from tensorblame.trace.model import Ending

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
Severity = Literal["problem", "note"]


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    function: str
    source: str | None  # None if the file is gone or has changed since the run


@dataclass(frozen=True)
class Allocation(Line):
    bytes: int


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
    fix: str


@dataclass(frozen=True)
class Device:
    name: str
    peak_bytes: int
    live_bytes: int
    driver_peak_bytes: int | None = None  # these two are None without CUPTI
    kernel_launches: int | None = None


@dataclass(frozen=True)
class OutOfMemory:
    device: str
    requested_bytes: int
    cause: str
    advice: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    verdict: Literal["problem", "healthy", "unknown"]
    steps: int
    step_source: str | None
    ended: Ending
    devices: tuple[Device, ...]
    findings: tuple[Finding, ...]
    oom: OutOfMemory | None
    limits: tuple[str, ...]
