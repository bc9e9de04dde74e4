"""A trace with the derived facts that the rules share."""

from functools import cached_property

from tensorblame.analysis.composition import Composer
from tensorblame.analysis.growth.timeline import Timeline
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView
from tensorblame.analysis.holders.source import SourceIndex
from tensorblame.model.scan import EdgeKind, stand_in_device
from tensorblame.model.trace import Refusal, Trace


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

    def belongs_to_library(self, holder: HolderPath) -> bool:
        """Whether only a running library function holds it, and the user stores nothing there."""
        root = holder.root
        if root.via is not EdgeKind.FRAME or self.trace.is_users(root.file):
            return False
        if holder not in self._is_stored_into:  # asked for each site, and it reads all the source
            self._is_stored_into[holder] = self.source.store_into(holder, set()) is not None
        return not self._is_stored_into[holder]
