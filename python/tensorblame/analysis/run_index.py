"""A trace with the derived facts that the rules share."""

import sys
from functools import cached_property
from pathlib import PurePath

from tensorblame.analysis.composition import Composer
from tensorblame.analysis.growth.timeline import Timeline
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView, growing_holder
from tensorblame.analysis.holders.paths import Key
from tensorblame.analysis.holders.source import SourceIndex
from tensorblame.model.scan import PARAMETER, EdgeKind, Hop, stand_in_device
from tensorblame.model.trace import Refusal, StepKind, Trace

_MEASURED = {"", "__main__", "torch", "numpy", *sys.stdlib_module_names}
_OF_A_MODEL = {"building a module", "module call", "backward"}


class RunIndex:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.timeline = Timeline(trace)
        self.source = SourceIndex(trace)
        self.views = [ScanView(scan) for scan in trace.scans]
        self._holders: dict[tuple[Key, int], HolderPath] = {}

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.trace, self.timeline, self.views)

    def view_at_failure(self, refusal: Refusal | None) -> ScanView | None:
        """The first scan after the refusal, before the error has unwound if there was one then."""
        if refusal is None:
            return self.views[-1] if self.views else None
        return next((view for view in self.views if view.scan.time_ns >= refusal.time_ns), None)

    def growing_holder(self, key: Key, index: int) -> HolderPath:
        """Of a path in that view, against the latest in which it had clearly fewer members."""
        if (key, index) not in self._holders:
            view = self.views[index]
            members = view.groups[key].members
            earlier = [each for each in self.views[:index] if each.scan.step < view.scan.step]
            with_path = [each for each in earlier if key in each.groups]
            fewer = [each for each in with_path if each.groups[key].members < members]
            fewer = [each for each in fewer if each.groups[key].members * 4 <= members * 3] or fewer
            # One more thread may just be passing, so a scan that had two fewer tells more.
            threads = view.groups[key[:1]].members
            fewer = [each for each in fewer if each.groups[key[:1]].members < threads - 1] or fewer
            # Where it has always had as many, the scan before it appeared shows what is new.
            before = earlier[: earlier.index(with_path[0])] if with_path else earlier
            is_same = all(
                each.groups[key].block_bytes == view.groups[key].block_bytes for each in with_path
            )
            choices = fewer or (before if is_same else None) or with_path
            holder = growing_holder(view.by_key[key], view, choices[-1] if choices else None)
            self._holders[key, index] = holder
        return self._holders[key, index]

    @cached_property
    def parameter_sites(self) -> set[int]:
        groups = (group for scan in self.trace.scans for group in scan.groups)
        shares = (share for group in groups for share in group.shares if share.roles & PARAMETER)
        found = {share.site for share in shares} & self.timeline.by_site.keys()
        sites = self.trace.sites
        return found or {
            at for at in self.timeline.by_site if "building a module" in sites[at].roles
        }

    @cached_property
    def has_model(self) -> bool:
        """That was built or run. Parameters from before the recording may be idle or unlisted."""
        is_used = any(site.roles & _OF_A_MODEL for site in self.trace.sites)
        return is_used or self.timeline.has_steps_of(StepKind.OPTIMIZER)

    @cached_property
    def runs_backward(self) -> bool:
        return self.timeline.has_training or self.source.ran_backward

    def parameters_gained(self, first: int, last: int) -> int:
        """Between those samples."""
        series = (self.timeline.by_site[site] for site in self.parameter_sites)
        return sum(each.bytes_at(last) - each.bytes_at(first) for each in series)

    @cached_property
    def model_builds(self) -> float | None:
        """How many times over the longest-lived parameters were made. None if there is no model."""
        sites, by_site = self.trace.sites, self.timeline.by_site
        most = {site: max(by_site[site].bytes) for site in self.parameter_sites}
        least = max(most.values(), default=0) / 4
        if builds := [sites[site].total / size for site, size in most.items() if size > least]:
            return min(builds)
        runs_model = self.timeline.has_training or any("module call" in s.roles for s in sites)
        return 1 if runs_model else None

    @cached_property
    def _main_functions(self) -> set[tuple[str, str]]:
        """Those under which a model was built or trained."""
        sites = self.trace.sites
        stacks = {site.stack for site in sites if "backward" in site.roles}
        stacks |= {sites[site].stack for site in self.parameter_sites}
        return {(at.file, at.function) for stack in stacks if stack for at in stack.outwards()}

    def is_passing_call(self, holder: HolderPath) -> bool:
        """Whether it is a local of a call that has returned, and that only used the model."""
        root, last = holder.root, self.views[-1]
        has_returned = root.via is EdgeKind.FRAME and holder.path.key[:1] not in last.groups
        return has_returned and (root.file, root.text) not in self._main_functions

    @cached_property
    def _own_packages(self) -> set[str]:
        files = filter(self.trace.is_users, self.trace.info.fingerprints)
        return {part for file in files for part in PurePath(file).with_suffix("").parts}

    def is_foreign(self, hop: Hop) -> bool:
        """Whether its type is of a library whose native memory a scan cannot measure."""
        is_known = hop.package in _MEASURED
        return not (is_known or hop.package in self._own_packages)

    def device_of(self, site: int) -> str:
        return stand_in_device(site) if site < 0 else self.trace.sites[site].space.device

    def belongs_to_library(self, holder: HolderPath) -> bool:
        """Whether it is a local of a library's function, or in one of that library's objects."""
        root = holder.root
        is_librarys = root.via is EdgeKind.FRAME and not self.trace.is_users(root.file)
        return is_librarys and (not holder.owner or holder.is_owned_by_package_of(root.file))
