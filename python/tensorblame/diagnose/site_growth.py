"""The sites whose live bytes grow."""

from dataclasses import dataclass, replace

from tensorblame.diagnose.timeline import Stretch, Timeline
from tensorblame.diagnose.trend import FEWEST_RISES, Trend, find_trend
from tensorblame.trace.model import Space


@dataclass(frozen=True)
class Growth:
    trend: Trend  # its start counts from the first sample of the run
    live: list[int]
    gains_blocks: bool


def growing_sites(timeline: Timeline, space: Space, stretch: Stretch) -> dict[int, Growth]:
    part = slice(stretch.start, stretch.end)
    growing = {}
    for site in timeline.sites_in(space):
        if len(timeline.changes[site]) >= FEWEST_RISES:
            live, blocks = timeline.series(site)
            if trend := find_trend(timeline.steps[part], live[part]):
                trend = replace(trend, start=trend.start + stretch.start)
                gained_blocks = blocks[stretch.end - 1] - blocks[trend.start]
                growing[site] = Growth(trend, live, gained_blocks >= FEWEST_RISES - 1)
    return growing
