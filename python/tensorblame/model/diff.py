"""What changed between two runs. The fields are public: they are those of the JSON of `diff`."""

from dataclasses import dataclass
from typing import Literal

from tensorblame.model.diagnosis import Finding, Verdict
from tensorblame.model.trace import Ending

Side = Literal["old", "new"]

CaveatCode = Literal[
    # With these, the peaks are not comparable.
    "damaged",
    "fault",
    "ran-out",
    "cut-short",
    "running",
    "no-tensors",
    "partial-peak",
    "dump-only",
    "ranks-missing",
    "only-device",
    "other-world-size",
    "one-step",
    "grows-with-steps",
    # With these they still are.
    "other-device",
    "other-torch",
    "snapshot-and-trace",
    "snapshot-steps",
    "unrelated",
    "no-outline",
]

# Why a run could not have shown a finding of the other.
Blindness = Literal[
    "snapshot",
    "device",
    "driver",
    "rank",
    "flawed",
    "inconclusive",
    "unscanned",
    "shorter",
    "not-run",
    "source",
]


@dataclass(frozen=True)
class Caveat:
    code: CaveatCode
    side: Side = "new"
    subject: str = ""  # of that side
    other: str = ""  # the same, of the other side


@dataclass(frozen=True, kw_only=True)
class LineChange:
    file: str
    line: int | None  # as in NEW; None if NEW no longer has it
    change_bytes: int
    old_bytes: int
    new_bytes: int
    function: str
    source: str | None
    old_file: str | None  # these two are None for a line that OLD did not have
    old_line: int | None


@dataclass(frozen=True)
class ModuleChange:
    module: str
    change_bytes: int
    old_bytes: int
    new_bytes: int


@dataclass(frozen=True)
class Remainder:
    """What each list lacks to add up to the change in the peak."""

    lines: int
    modules: int
    categories: int


@dataclass(frozen=True, kw_only=True)
class DeviceChange:
    name: str
    peak_change_bytes: int
    old_peak_bytes: int
    new_peak_bytes: int
    old_rank: int | None  # in a job, these two had the highest peak on this device
    new_rank: int | None
    lines: tuple[LineChange, ...]  # these three have the largest change first
    modules: tuple[ModuleChange, ...]
    categories: dict[str, int]
    remainder: Remainder


@dataclass(frozen=True)
class UnknownFinding:
    """One run has it, and the other could not have shown it."""

    seen_in: Side
    why: str
    finding: Finding


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    path: str
    verdict: Verdict
    steps: int
    ended: Ending
    limits: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Diff:
    comparable: bool
    old: RunSummary
    new: RunSummary
    devices: tuple[DeviceChange, ...]  # GPUs first, and of those the one that changed most
    new_findings: tuple[Finding, ...]
    fixed_findings: tuple[Finding, ...]  # as in OLD
    kept_findings: tuple[Finding, ...]  # as in NEW
    unknown_findings: tuple[UnknownFinding, ...]
    limits: tuple[str, ...]  # first those that make the runs not comparable
