"""Splits the peaks of a running recording into the report's categories."""

import time
from collections import Counter
from typing import NamedTuple

from tensorblame.analysis.category_rules import CategoryRules, category_rules
from tensorblame.analysis.composition import OTHER
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_own_recording
from tensorblame.record.scan.pause import progress

_TOLERANCE = 0.02  # of a peak, for what the rules have not seen
_AGE_FACTOR = 4  # later scans know more, so rules last until the run is so many times as long
_FREE_READINGS, _TIME_SHARE = 8, 0.01


class Peak(NamedTuple):
    total: int
    sites: bytes  # as core.take_peak packs them


def _rules_so_far() -> CategoryRules | None:
    """Without a scan, weights from before the recording would be "other tensors"."""
    trace = read_own_recording("running")
    return category_rules(trace) if trace.scans else None


class Splitter:
    """Applying the rules takes microseconds. Making them means reading the recording, which is
    done only when they are out of date, and after the first few times within a share of the time.
    """

    def __init__(self) -> None:
        self._rules = CategoryRules([], [])
        self._made_at = progress()
        self._readings = 0
        self._rested_at = 0.0

    def split(self, peak: Peak) -> dict[str, int]:
        """Empty if the categories are not known, as before the first scan."""
        totals, unseen = core.sum_by_category(peak.sites, self._rules.by_site)
        if self._are_stale(peak, unseen) and self._may_read():
            self._make_rules()
            totals, unseen = core.sum_by_category(peak.sites, self._rules.by_site)
        if unseen > peak.total * _TOLERANCE:
            return {}
        return Counter(dict(zip(self._rules.names, totals, strict=False))) + Counter(
            {OTHER: unseen}
        )

    def _are_stale(self, peak: Peak, unseen: int) -> bool:
        now, then = progress(), self._made_at
        changed = unseen + max(now.tensor_bytes - then.tensor_bytes, 0)
        return changed > peak.total * _TOLERANCE or now.steps >= then.steps * _AGE_FACTOR

    def _may_read(self) -> bool:
        return self._readings < _FREE_READINGS or time.monotonic() >= self._rested_at

    def _make_rules(self) -> None:
        """In a pause, which sets off no garbage collection. What it adds to the process must not
        pass for the program's growth, which would bring a scan."""
        faults: list[Exception] = []

        def make(_reasons: int) -> None:
            before = progress().host_bytes
            try:
                self._rules = _rules_so_far() or self._rules
            except Exception as fault:
                faults.append(fault)
            core.add_own_memory(progress().host_bytes - before)

        began = time.monotonic()
        core.call_paused(make)
        if faults:
            raise faults.pop()
        self._made_at = progress()
        self._readings += 1
        self._rested_at = began + (time.monotonic() - began) / _TIME_SHARE
