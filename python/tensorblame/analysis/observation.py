"""What a rule finds, as values. diagnose/ adds the fix, and wording/ the sentences."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.model.diagnosis import Finding, Kind, Severity
from tensorblame.model.remedies import Fix
from tensorblame.model.run_info import UnregisteredTensors

# What the memory is.
Subject = Literal[
    "tensors",
    "tensors in a test",
    "earlier passes",
    "autograd nodes",
    "python objects",
    "numpy arrays",
    "native code",
    "native or unscanned",
    "free space",
    "workers",
    "pinned",
    "outside pytorch",
    "garbage",
    "failed call",
    "cell results",
    "deleted weights",
    "deleted graph",
    "old graph",
    "checkpoint",
    "unregistered",
    "imbalance",
]
# Growth of the host's heap that no object accounts for.
HEAP_SUBJECTS: tuple[Subject, ...] = ("native code", "native or unscanned", "free space")

ReasonId = Literal[
    # Why growth may be intended
    "bounded",
    "given-back-at-failure",
    "given-back-before-dump",
    "no-model",
    "library-loop",
    "model-cache",
    "scoped",
    "one-forward-pass",
    "between-steps",
    "library-results",
    "loop-ended",
    # Why tensors should be registered
    "stay-on-device",
    "not-moved",
    "trained-on-one-gpu",
    "untrained",
    "not-among-parameters",
    "overlooked",
]


@dataclass(frozen=True)
class Reason:
    """Evidence for or against calling something a problem."""

    id: ReasonId
    name: str = ""  # of a function or a device
    count: int = 0


@dataclass(frozen=True)
class Imbalance:
    other_device: str
    categories: Mapping[str, int]  # the largest parts of the excess


@dataclass(frozen=True, kw_only=True)
class Observation:
    subject: Subject
    severity: Severity
    device: str
    bytes: int
    bytes_per_step: float | None = None  # None for memory that does not grow
    count: int = 0  # of the earlier passes, or the step at which nodes were counted
    sites: Mapping[int, int] = field(default_factory=dict)  # bytes by site
    holder: HolderPath | None = None
    reason: Reason | None = None
    unregistered: UnregisteredTensors | None = None
    imbalance: Imbalance | None = None
    # These three are worked out from the holder, unless the rule gives them.
    kind: Kind | None = None
    fix: Fix = ()
    cause: str | None = None  # of observations with one cause, only the first is reported


@dataclass(frozen=True)
class Candidate:
    """An observation with its fix. Its finding lacks only the sentences."""

    observation: Observation
    finding: Finding
    fix: Fix
    shows_path: bool = False  # the finding's holder is the observation's path, and no cycle
