"""The answer of `tensorblame fit`. docs/reference.md describes the fields."""

from dataclasses import dataclass
from typing import Literal

Basis = Literal["ran", "predicted", "unknown"]
Outcome = Literal["ran", "out of memory", "failed"]
RemedyName = Literal[
    "checkpointing",
    "bf16",
    "expandable-segments",
    "fused-optimizer",
    "lighter-optimizer",
    "accumulation",
    "combination",
]
# What there is to say about a remedy, besides its figures.
Remark = Literal[
    "does not apply",
    "no gain",
    "on already",
    "no repeated block",
    "no bf16",
    "fails",
    "fails there",
    "needs more",
    "not modelled",
    "below prediction",
    "keeps the batch",
]


@dataclass(frozen=True)
class Point:
    value: int
    peak_bytes: int  # of tensors, and on the host of the whole job


@dataclass(frozen=True)
class FitRemedy:
    name: RemedyName
    title: str
    largest: int | None
    saves_bytes: int | None
    basis: Basis
    how: str  # lines to paste
    helps: bool
    note: str
    curve: tuple[Point, ...]


@dataclass(frozen=True)
class ProbeSummary:
    value: int
    changes: tuple[str, ...]
    outcome: Outcome
    steps: int
    peak_bytes: int | None
    seconds: int


@dataclass(frozen=True)
class Fit:
    largest: int | None
    recommended: int | None
    basis: Basis
    summary: str
    knob: str
    device: str
    rank: int | None
    limit_bytes: int | None
    fixed_bytes: int | None
    peak_bytes: int | None
    curve: tuple[Point, ...]
    remedies: tuple[FitRemedy, ...]
    probes: tuple[ProbeSummary, ...]
    limits: tuple[str, ...]
