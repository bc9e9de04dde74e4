"""The sites whose live bytes grow."""

from dataclasses import dataclass

from tensorblame.analysis.growth.series import Series
from tensorblame.analysis.growth.timeline import StepRange, Timeline
from tensorblame.analysis.growth.trend import FEWEST_RISES, Trend
from tensorblame.model.trace import Space


@dataclass(frozen=True)
class Growth:
    trend: Trend  # its start counts from the first sample of the run
    series: Series
    gains_blocks: bool
    summed_sites: tuple[int, ...] = ()  # the sites that the series sums, if they are several

    def gain(self, first: int, last: int) -> int:
        return self.series.bytes_at(last) - self.series.bytes_at(first)


def growing_sites(timeline: Timeline, space: Space, span: StepRange) -> dict[int, Growth]:
    growing = {}
    for site, series in timeline.sites_in(space).items():
        if trend := series.trend(span.start, span.end):
            gained_blocks = series.blocks_at(span.end - 1) - series.blocks_at(trend.start)
            growing[site] = Growth(trend, series, gained_blocks >= FEWEST_RISES - 1)
    for sites, series in timeline.alternating_sites.items():
        is_new = sites[0] in timeline.sites_in(space) and growing.keys().isdisjoint(sites)
        if is_new and (trend := series.trend(span.start, span.end)):
            latest = max(sites, key=lambda site: timeline.by_site[site].bytes_at(span.end - 1))
            growing[latest] = Growth(trend, series, False, sites)
    return growing
