"""A trace's samples as one series for each site, and the loops that its steps come from."""

from bisect import bisect_right
from collections import defaultdict
from functools import cached_property
from itertools import accumulate
from operator import sub

from tensorblame.analysis.growth.series import Series
from tensorblame.model.scan import Scan
from tensorblame.model.trace import Space, StepKind, Trace


class Timeline:
    def __init__(self, trace: Trace) -> None:
        self.samples = trace.samples
        self.steps = [sample.step for sample in trace.samples]
        self._times = sorted(sample.time_ns for sample in trace.samples)
        self.by_site: dict[int, Series] = {}  # for those that any sample has
        for index, sample in enumerate(trace.samples):
            for site, live_bytes, live_blocks in sample.changes:
                if (series := self.by_site.get(site)) is None:
                    series = self.by_site[site] = Series()
                series.add(index, live_bytes, live_blocks)
        numbers: dict[object, int] = {}
        # By sample, a number for its loop, or for its kind of step.
        self.sources = [numbers.setdefault((s.kind, s.loop), len(numbers)) for s in self.samples]
        self._clocks: dict[frozenset[int], list[int]] = {}
        self._by_space: dict[Space, dict[int, Series]] = defaultdict(dict)
        for site, series in self.by_site.items():
            self._by_space[trace.sites[site].space][site] = series
        self._totals: dict[Space, list[int]] = {}
        self._sites = trace.sites

    @cached_property
    def alternating_sites(self) -> dict[tuple[int, ...], Series]:
        """The summed series of the sites of one function that replace each other's single block.

        With `if ...: x = cat(...)` and `else: x = pad(...)`, each site drops to zero whenever the
        other runs, so only their sum shows x growing.
        """
        groups: dict[object, list[int]] = defaultdict(list)
        for index, series in self.by_site.items():
            site = self._sites[index]
            if site.stack and series.change_count > 1 and max(series.blocks) == 1:
                groups[site.space, site.stack.caller, site.stack.function].append(index)
        sums = {
            tuple(sites): Series.sum_of((self.by_site[site], 1) for site in sites)
            for sites in groups.values()
            if len(sites) > 1
        }
        return {sites: whole for sites, whole in sums.items() if max(whole.blocks) == 1}

    def changing_sites(self, space: Space) -> dict[int, tuple[int, ...]]:
        """Each with those that it alternates with, itself among them."""
        changing = (site for site, series in self.sites_in(space).items() if series.samples[-1] > 0)
        alternates = {site: sites for sites in self.alternating_sites for site in sites}
        return {site: alternates.get(site, (site,)) for site in changing}

    def sites_in(self, space: Space) -> dict[int, Series]:
        return self._by_space[space]

    def total(self, space: Space) -> list[int]:
        if space not in self._totals:
            differences = [0] * len(self.samples)
            for series in self.sites_in(space).values():
                rises = map(sub, series.bytes[1:], series.bytes)
                for index, rise in zip(series.samples[1:], rises, strict=True):
                    differences[index] += rise
            self._totals[space] = list(accumulate(differences))
        return self._totals[space]

    def bytes_allocated_per_step(self, first: int, last: int) -> float:
        before, after = self.samples[first], self.samples[last]
        allocated = after.tensor_bytes_ever - before.tensor_bytes_ever
        return allocated / max(after.step - before.step, 1)

    def bytes_allocated_in_step(self, sample: int) -> int:
        """Since the last sample of its own kind, so with the passes of any loop inside the step."""
        own = (at for at in range(sample - 1, -1, -1) if self.sources[at] == self.sources[sample])
        before = self.samples[at].tensor_bytes_ever if (at := next(own, -1)) >= 0 else 0
        return self.samples[sample].tensor_bytes_ever - before

    def work_by_half(self, first: int, last: int) -> tuple[float, float]:
        """The bytes that a step allocates, in each half of that stretch."""
        middle, per_step = (first + last) // 2, self.bytes_allocated_per_step
        return per_step(first, middle), per_step(middle, last)

    def clock(self, sources: frozenset[int]) -> list[int]:
        """By sample, the steps that those sources have made."""
        if sources not in self._clocks:
            lengths = zip(self.sources, map(sub, self.steps, [0, *self.steps]), strict=True)
            own = (max(length, 0) * (source in sources) for source, length in lengths)
            self._clocks[sources] = list(accumulate(own))
        return self._clocks[sources]

    def end_of_run(self, sample: int) -> int:
        """The last sample before its loop gave way to another."""
        later = range(sample, len(self.sources))
        return (
            next((at for at in later if self.sources[at] != self.sources[sample]), later.stop) - 1
        )

    def last_of_loop(self, sample: int) -> int:
        """The last sample of any run of its loop."""
        return len(self.sources) - 1 - self.sources[::-1].index(self.sources[sample])

    @cached_property
    def has_training(self) -> bool:
        return any(sample.kind is not StepKind.LOOP for sample in self.samples)

    def has_steps_of(self, kind: StepKind) -> bool:
        return any(sample.kind is kind for sample in self.samples)

    def index_at(self, scan: Scan) -> int:
        """The last sample before the scan, or -1."""
        return bisect_right(self._times, scan.time_ns) - 1
