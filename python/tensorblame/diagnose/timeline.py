"""A trace's samples as one series for each site, and the stretches worth judging."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

from tensorblame.trace.model import Sample, Space, StepKind, Trace
from tensorblame.trace.scan import Scan

_MOST_LOOPS = 6


@dataclass(frozen=True)
class Stretch:
    """Samples from `start` up to but not including `end`."""

    start: int
    end: int
    one_loop: bool = False  # only the last run of one loop, whatever its earlier runs gave back


def _source(sample: Sample) -> tuple[StepKind, object]:
    return sample.kind, sample.loop


class Timeline:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.samples = trace.samples
        self.steps = [sample.step for sample in trace.samples]
        self.changes: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        for index, sample in enumerate(trace.samples):
            for site, live_bytes, live_blocks in sample.changes:
                self.changes[site][index] = (live_bytes, live_blocks)
        self._totals: dict[Space, list[int]] = {}

    def series(self, site: int) -> tuple[list[int], list[int]]:
        """The site's live bytes and live blocks at each sample."""
        changes, latest = self.changes[site], (0, 0)
        values = [latest := changes.get(index, latest) for index in range(len(self.samples))]
        return [value[0] for value in values], [value[1] for value in values]

    def sites_in(self, space: Space) -> list[int]:
        return [site for site in self.changes if self._trace.sites[site].space == space]

    def total(self, space: Space) -> list[int]:
        if space not in self._totals:
            differences = [0] * len(self.samples)
            for site in self.sites_in(space):
                before = 0
                for index, (live_bytes, _) in self.changes[site].items():
                    differences[index] += live_bytes - before
                    before = live_bytes
            self._totals[space] = list(accumulate(differences))
        return self._totals[space]

    def bytes_allocated_per_step(self, first: int, last: int) -> float:
        before, after = self.samples[first], self.samples[last]
        allocated = after.tensor_bytes_ever - before.tensor_bytes_ever
        return allocated / max(after.step - before.step, 1)

    def stretches(self) -> list[Stretch]:
        """The whole run comes first. A leak in training must not hide behind a quiet test loop,
        so the run is also judged as it stood when each source of steps fell silent."""
        ends = {_source(sample): index + 1 for index, sample in enumerate(self.samples)}
        latest = sorted(ends.values(), reverse=True)
        chosen = [
            end
            for rank, end in enumerate(latest)
            if rank < _MOST_LOOPS or self.samples[end - 1].kind is not StepKind.LOOP
        ]
        stretches = [Stretch(0, end) for end in chosen]
        for end in chosen:
            start, source = end - 1, _source(self.samples[end - 1])
            while start > 0 and _source(self.samples[start - 1]) == source:
                start -= 1
            if start > 0 and source[0] is StepKind.LOOP:
                stretches.append(Stretch(start, end, one_loop=True))
        return stretches

    def main_stretches(self) -> list[Stretch]:
        """The whole run, and the run up to the end of training."""
        return [
            stretch
            for stretch in self.stretches()
            if not stretch.one_loop
            and (
                stretch.end == len(self.samples)
                or self.samples[stretch.end - 1].kind is not StepKind.LOOP
            )
        ]

    def has_optimizer_steps(self) -> bool:
        return any(sample.kind is not StepKind.LOOP for sample in self.samples)

    def trains_after(self, stretch: Stretch) -> bool:
        return any(sample.kind is not StepKind.LOOP for sample in self.samples[stretch.end :])

    def index_at(self, scan: Scan) -> int:
        """The last sample before the scan, or -1."""
        return sum(sample.time_ns <= scan.time_ns for sample in self.samples) - 1
