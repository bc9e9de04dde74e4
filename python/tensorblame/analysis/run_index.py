"""A trace with all that the rules derive from it, and the way they write up a finding."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from tensorblame.analysis.composition import Composer
from tensorblame.analysis.growth.timeline import Timeline
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView
from tensorblame.analysis.holders.source import SourceIndex
from tensorblame.analysis.lines import allocations, places
from tensorblame.model.diagnosis import Finding, Kind, Severity
from tensorblame.model.scan import EdgeKind, stand_in_device
from tensorblame.model.trace import Refusal, Trace, tensor_space
from tensorblame.wording.fixes import UNKNOWN, advise

_UNSEEN_HOLDER = (
    "Look at what keeps the results of the allocating line. A snapshot cannot show it: run the "
    "job with `tensorblame run SCRIPT` to get the holder and its fix."
)
_MISSED_HOLDER = (
    "The scans could not cover the whole heap, and the holder was not in the part that they saw. "
    "Look at what keeps the results of the allocating line, or run it with --full."
)
_LATE_HOLDER = (
    "No scan saw this memory while it was held, so its holder is unknown. Look at what keeps the "
    "results of the allocating line, or call tensorblame.holders() while it grows."
)
_LIBRARYS_FIX = (
    "{} is what a library's {}() collects as it runs. Look for an option of that library that "
    "reduces each result or moves it elsewhere, or give it less data in one call."
)


def _lasting_rise(by_step: Mapping[int, int]) -> float:
    """The least rise a step over the last three readings."""
    latest = list(by_step.items())[-3:]
    rates = [(b - a) / (later - step) for (step, a), (later, b) in pairwise(latest)]
    return max(min(rates), 0) if len(rates) > 1 else 0


@dataclass(frozen=True)
class Claim:
    """A finding, and what it blames. Of two claims with one cause, only the first is reported."""

    finding: Finding
    cause: object

    def amended(self, **fields: Any) -> "Claim":
        return Claim(replace(self.finding, **fields), self.cause)


class RunIndex:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.timeline = Timeline(trace)
        self.source = SourceIndex(trace)
        self.views = [ScanView(scan) for scan in trace.scans]
        self._is_stored_into: dict[HolderPath, bool] = {}

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.trace, self.timeline, self.views)

    def view_at_failure(self, refusal: Refusal | None) -> ScanView | None:
        """The first scan after the refusal, before the error has unwound if there was one then."""
        if refusal is None:
            return self.views[-1] if self.views else None
        return next((view for view in self.views if view.scan.time_ns >= refusal.time_ns), None)

    def has_scan_between(self, start: int, end: int) -> bool:
        scans = (scan for scan in self.trace.scans if scan.moment != "exit")
        return any(start <= self.timeline.index_at(scan) < end for scan in scans)

    def device_of(self, site: int) -> str:
        return stand_in_device(site) if site < 0 else self.trace.sites[site].space.device

    def steps_left(self, device: str, per_step: float) -> int | None:
        """An upper bound, since memory that the recording does not see fills the device too."""
        trace = self.trace
        if device not in trace.info.capacities or per_step <= 0:
            return None
        used = trace.peak_bytes(tensor_space(device))
        if device == "cpu":
            others, others_per_step = self._others_on_host(per_step)
            used = max(used, *(sample.host_bytes for sample in trace.samples)) + others
            per_step += others_per_step
        return max(int((trace.info.capacities[device] - used) / per_step), 0)

    def _others_on_host(self, per_step: float) -> tuple[int, float]:
        """What else counts against the host's limit, and how much of its rise a step will go on.

        That is no more than the workers gain, and the other ranks if they leak as this one does.
        """
        trace, limit = self.trace, self.trace.info.capacities["cpu"]
        usages = {scan.step: scan.host for scan in trace.scans if scan.moment == "step"}
        others = {step: usage.others(limit) or 0 for step, usage in usages.items()}
        workers = {step: sum(usage.workers.values()) for step, usage in usages.items()}
        most = _lasting_rise(workers) + per_step * ((trace.info.world_size or 1) - 1)
        rate, last = min(_lasting_rise(others), most), max(others, default=0)
        return round(others.get(last, 0) + rate * (trace.steps - last)), rate

    def belongs_to_library(self, holder: HolderPath) -> bool:
        """Whether only a running library function holds it, and the user stores nothing there."""
        root = holder.root
        if root.via is not EdgeKind.FRAME or self.trace.is_users(root.file):
            return False
        if holder not in self._is_stored_into:  # asked for each site, and it reads all the source
            self._is_stored_into[holder] = self.source.store_into(holder, set()) is not None
        return not self._is_stored_into[holder]

    def _fix_without_holder(self, sites: Mapping[int, int]) -> str:
        """C++ is suspected only if a scan has seen that no Python object has the memory."""
        if self.trace.is_snapshot:
            return _UNSEEN_HOLDER
        scans = self.trace.scans
        if any(site in sites for scan in scans[-1:] for site, _ in scan.missed):
            return _MISSED_HOLDER
        if any(site in sites for scan in scans for site, _ in scan.unheld):
            return UNKNOWN.fix
        was_missed = any(site in sites for scan in scans for site, _ in scan.missed)
        return _MISSED_HOLDER if was_missed else _LATE_HOLDER

    def claim(
        self,
        holder: HolderPath | None,
        *,
        severity: Severity,
        device: str,
        summary: str,
        size: int,
        per_step: float | None,
        sites: Mapping[int, int],
        kind: Kind | None = None,
        fix: str | None = None,
        cause: object = None,
    ) -> Claim:
        """The kind, the fix and the cause come from the holder, unless they are given."""
        finding = Finding(
            kind=kind or UNKNOWN.kind,
            severity=severity,
            device=device,
            bytes=size,
            bytes_per_step=None if per_step is None else round(per_step),
            steps_left=self.steps_left(device, per_step or 0) if severity == "problem" else None,
            summary=summary,
            allocated_at=allocations(self.trace, sites),
            fix=fix or (UNKNOWN.fix if holder else self._fix_without_holder(sites)),
        )
        if holder is None:
            return Claim(finding, cause)
        store = self.source.store_into(holder, places(finding))
        advice = advise(holder, store, self.source, grows=per_step is not None)
        if advice is UNKNOWN:
            return Claim(finding, cause)
        if advice.kind == "container-growth" and self.belongs_to_library(holder):
            advice = replace(advice, fix=_LIBRARYS_FIX.format(holder.name, holder.root.text))
        finding = replace(
            finding,
            kind=kind or advice.kind,
            holder=advice.holder or holder.expression(),
            holder_details=() if advice.holder or holder.cycle else holder.details(),
            freed_bytes=holder.freed_bytes(),
            also_held_by=holder.other_holders(),
            stored_at=advice.stored_at,
            fix=fix or advice.fix,
        )
        return Claim(finding, cause or holder.cause)
