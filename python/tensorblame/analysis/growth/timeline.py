"""A trace's samples as one series for each site, and the ranges of steps worth judging."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import sub

from tensorblame.analysis.growth.series import Series
from tensorblame.model.scan import Scan
from tensorblame.model.trace import Sample, Space, StepKind, Trace

_MOST_LOOPS = 6
_MOST_ALTERNATING = 4


@dataclass(frozen=True)
class StepRange:
    """Samples from `start` up to but not including `end`."""

    start: int
    end: int
    one_loop: bool = False  # only the last run of one loop, whatever its earlier runs gave back


def _source(sample: Sample) -> tuple[StepKind, object]:
    return sample.kind, sample.loop


class Timeline:
    def __init__(self, trace: Trace) -> None:
        self.samples = trace.samples
        self.steps = [sample.step for sample in trace.samples]
        self._times = sorted(sample.time_ns for sample in trace.samples)
        self.by_site: dict[int, Series] = {}  # for those that any sample has
        for index, sample in enumerate(trace.samples):
            for site, live_bytes, live_blocks in sample.changes:
                if (series := self.by_site.get(site)) is None:
                    series = self.by_site[site] = Series(self.steps)
                series.samples.append(index)
                series.bytes.append(live_bytes)
                series.blocks.append(live_blocks)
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
            tuple(sites): Series.sum_of([self.by_site[site] for site in sites])
            for sites in groups.values()
            if 1 < len(sites) <= _MOST_ALTERNATING
        }
        return {sites: whole for sites, whole in sums.items() if max(whole.blocks) == 1}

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

    def ranges(self) -> list[StepRange]:
        """The whole run comes first. A leak in training must not hide behind a quiet test loop,
        so the run is also judged as it stood when each source of steps fell silent."""
        ends = {_source(sample): index + 1 for index, sample in enumerate(self.samples)}
        latest = sorted(ends.values(), reverse=True)
        chosen = [
            end
            for rank, end in enumerate(latest)
            if rank < _MOST_LOOPS or self.samples[end - 1].kind is not StepKind.LOOP
        ]
        ranges = [StepRange(0, end) for end in chosen]
        for end in chosen:
            start, source = end - 1, _source(self.samples[end - 1])
            while start > 0 and _source(self.samples[start - 1]) == source:
                start -= 1
            if start > 0 and source[0] is StepKind.LOOP:
                ranges.append(StepRange(start, end, one_loop=True))
        return ranges

    def main_ranges(self) -> list[StepRange]:
        """The whole run, and the run up to the end of training."""
        return [
            span
            for span in self.ranges()
            if not span.one_loop
            and (
                span.end == len(self.samples)
                or self.samples[span.end - 1].kind is not StepKind.LOOP
            )
        ]

    def first_of_loop(self, span: StepRange) -> int:
        """The first sample of any run of that range's loop."""
        return list(map(_source, self.samples)).index(_source(self.samples[span.start]))

    def has_steps_of(self, kind: StepKind) -> bool:
        return any(sample.kind is kind for sample in self.samples)

    def trains_after(self, span: StepRange) -> bool:
        return any(sample.kind is not StepKind.LOOP for sample in self.samples[span.end :])

    def training_steps_at(self, scan: Scan) -> int:
        """Its steps, less the passes through mere loops."""
        samples = self.samples[: self.index_at(scan) + 1]
        lengths = map(sub, self.steps, [0, *self.steps])
        pairs = zip(samples, lengths, strict=False)
        return sum(length for sample, length in pairs if sample.kind is not StepKind.LOOP)

    def index_at(self, scan: Scan) -> int:
        """The last sample before the scan, or -1."""
        return bisect_right(self._times, scan.time_ns) - 1
