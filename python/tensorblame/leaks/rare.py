"""Tensors that have risen too seldom to be judged, and how much longer a test must watch them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tensorblame.analysis.growth.series import Series
from tensorblame.analysis.growth.timeline import Timeline
from tensorblame.leaks import thresholds as at
from tensorblame.model.trace import Trace


@dataclass(frozen=True)
class RareRises:
    """Of one site. Each is a step after which it has always held more than ever before."""

    site: int
    steps: list[int]
    quiet: int  # the steps since the last

    def steps_to_settle(self, unseen: int) -> int:
        """Until the next is overdue. The wait for the first may have begun so many steps early."""
        waits = [after - before for before, after in pairwise([-unseen, *self.steps])]
        enough = max(max(waits) * at.OVERDUE + 1, round(self.steps[-1] * at.LASTING))
        return max(enough, at.FEWEST_QUIET_STEPS) - self.quiet

    @property
    def may_go_on(self) -> bool:
        """Whether it has a pace, and has not been seen to drop it."""
        waits = [after - before for before, after in pairwise(self.steps)]
        return bool(waits) and self.quiet <= max(waits) * at.OVERDUE


def _rises(series: Series) -> Iterator[int]:
    """Samples. What the first step leaves may only take the place of what the one before did."""
    floors = [*accumulate(reversed(series.bytes), min)][::-1]
    highs = accumulate(series.bytes, max)
    for sample, floor, high in zip(series.samples[1:], floors[1:], highs, strict=False):
        if sample > 0 and floor > high:
            yield sample


def rare_rises(trace: Trace, within: int) -> list[RareRises]:
    """Of the sites that rose too seldom for the judge `within` the first so many steps."""
    timeline, found = Timeline(trace), []
    for site, series in timeline.by_site.items():
        if trace.sites[site].space.holds_tensors:
            steps = [timeline.steps[sample] for sample in _rises(series)]
            if steps and sum(step <= within for step in steps) < at.TEST.any_size_from:
                found.append(RareRises(site, steps, timeline.steps[-1] - steps[-1]))
    return found
