"""One of the two runs, which may be a job of many processes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from tensorblame.model.diagnosis import Diagnosis
from tensorblame.model.diff import Side
from tensorblame.model.trace import Frame, Trace


@dataclass(frozen=True)
class Run:
    side: Side
    path: str
    diagnosis: Diagnosis  # of all its processes
    witness: Trace  # the most telling that has tensors
    fullest: dict[str, Trace]  # by device, if it held any tensor
    ranks: dict[str, int | None]  # those of `fullest`
    is_job: bool
    is_damaged: bool  # these three are true if they are of any process
    had_fault: bool
    limit_codes: set[str]
    functions: set[tuple[str, str]]  # on any stack, with the base name of the file

    def peak(self, device: str) -> int:
        return _peaks(self.fullest[device])[device] if device in self.fullest else 0

    @property
    def uses_gpu(self) -> bool:
        return bool(self.fullest.keys() - {"cpu"})


def _peaks(trace: Trace) -> dict[str, int]:
    peaks = trace.peaks.items()
    return {space.device: peak.bytes for space, peak in peaks if space.holds_tensors and peak.bytes}


def _functions(trace: Trace) -> set[tuple[str, str]]:
    seen: set[Frame] = set()
    for site in trace.sites:
        seen.update(takewhile(lambda frame: frame not in seen, site.frames()))
    return {(os.path.basename(frame.file), frame.function) for frame in seen}


def run_of(side: Side, path: str, diagnosis: Diagnosis, traces: Iterable[Trace]) -> Run:
    """Takes at least one trace, the most telling first, and keeps only a few."""
    fullest: dict[str, Trace] = {}
    witness, codes, functions = None, set[str](), set[tuple[str, str]]()
    count, is_damaged, had_fault = 0, False, False
    for trace in traces:
        count += 1
        is_damaged |= bool(trace.damage)
        had_fault |= trace.info.had_fault
        codes.update(limit.code for limit in trace.info.limits)
        functions |= _functions(trace)
        if witness is None or not _peaks(witness):
            witness = trace
        for device, peak in _peaks(trace).items():
            if device not in fullest or peak > _peaks(fullest[device])[device]:
                fullest[device] = trace
    assert witness is not None
    ranks = {device.name: device.rank for device in diagnosis.devices}
    return Run(
        side,
        path,
        diagnosis,
        witness,
        fullest,
        ranks,
        count > 1,
        is_damaged,
        had_fault,
        codes,
        functions,
    )
