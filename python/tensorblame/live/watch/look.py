"""What is shown of one process at one moment. Its trace is not kept."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from tensorblame.analysis.run_index import RunIndex
from tensorblame.diagnose.rules import assess, diagnosis_of
from tensorblame.live.holders import held_at
from tensorblame.model.diagnosis import Diagnosis, Finding, sort_key
from tensorblame.model.run_info import RunInfo
from tensorblame.model.trace import Trace
from tensorblame.wording.limits import word_limit

_PACE_SAMPLES = 50


class Curve(NamedTuple):
    """Bytes for each of a look's steps."""

    device: str | None  # None for the host's resident memory
    floors: list[int]  # at the end of the step
    peaks: list[int]
    capacity: int | None


class Holding(NamedTuple):
    name: str
    device: str
    bytes: int
    gain: int | None  # since the scan before


@dataclass(frozen=True)
class Look:
    name: str
    diagnosis: Diagnosis
    steps: list[int]  # older ones are thinned
    steps_per_second: float | None  # lately
    tensors: list[Curve]  # the fullest GPU first
    host: Curve
    holdings: list[Holding]  # what gained most, and then the largest
    scan_steps: list[int]  # of the latest two scans
    scanned_at_ns: int
    flaws: list[str]  # of the trace

    @property
    def has_ended(self) -> bool:
        return self.diagnosis.ended not in ("running", "unknown")

    @property
    def worst(self) -> Finding | None:
        return max(self.diagnosis.findings, key=sort_key, default=None)

    @property
    def peak_bytes(self) -> int:
        return max((device.peak_bytes for device in self.diagnosis.devices), default=0)

    @property
    def weight(self) -> tuple[bool, tuple[bool, bool, int, int], int]:
        """Greater is more telling."""
        worst = sort_key(self.worst) if self.worst else (False, False, 0, 0)
        return self.diagnosis.oom is not None, worst, self.peak_bytes


def _name(info: RunInfo) -> str:
    if info.rank is not None and info.role != "worker":
        return f"rank {info.rank}"
    return f"{info.role} {info.pid}" if info.pid else "main"


def _pace(trace: Trace) -> float | None:
    latest = trace.samples[-_PACE_SAMPLES:]
    span_ns = latest[-1].time_ns - latest[0].time_ns if latest else 0
    return (latest[-1].step - latest[0].step) * 1e9 / span_ns if span_ns > 0 else None


def _tensor_curves(run: RunIndex) -> list[Curve]:
    trace, curves = run.trace, []
    spaces = [space for space in trace.peaks if space.holds_tensors]
    for space in sorted(spaces, key=lambda at: (at.pool, trace.peak_bytes(at)), reverse=True):
        floors = run.timeline.total(space)
        pairs = zip(floors, trace.samples, strict=True)
        peaks = [max(floor, sample.peaks.get(space.device, 0)) for floor, sample in pairs]
        capacity = None if space.device == "cpu" else trace.info.capacities.get(space.device)
        curves.append(Curve(space.device, floors, peaks, capacity))
    return curves


def _holdings(trace: Trace) -> tuple[list[Holding], list[int]]:
    """Only scans at the end of a step compare, and no partial one with a whole one."""
    scans = [scan for scan in trace.scans if scan.moment == "step"][-2:]
    if not scans:
        return [], []
    scans = scans if len({scan.is_partial for scan in scans}) == 1 else scans[1:]
    before: Counter[object] = Counter()
    for entry in held_at(trace, scans[0]) if scans[1:] else ():
        before[entry.holder.cause, entry.device] = entry.bytes
    holdings = [
        Holding(
            entry.name,
            entry.device,
            entry.bytes,
            entry.bytes - before[entry.holder.cause, entry.device] if scans[1:] else None,
        )
        for entry in held_at(trace, scans[-1])
    ]
    holdings.sort(key=lambda holding: -max(holding.gain or 0, 0))
    return holdings, [scan.step for scan in scans]


def look_at(trace: Trace) -> Look:
    found = assess(trace)
    resident = [sample.host_bytes for sample in trace.samples]
    holdings, scan_steps = _holdings(trace)
    return Look(
        name=_name(trace.info),
        diagnosis=diagnosis_of(found),
        steps=found.run.timeline.steps,
        steps_per_second=_pace(trace),
        tensors=_tensor_curves(found.run),
        host=Curve(None, resident, resident, trace.info.capacities.get("cpu")),
        holdings=holdings,
        scan_steps=scan_steps,
        scanned_at_ns=max((scan.time_ns for scan in trace.scans), default=0),
        flaws=[word_limit(limit) for limit in trace.damage],
    )
