"""Measures the memory that is recorded block by block: tensors, and what comes from the driver."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tensorblame.analysis.growth.series import Series
from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.paths import Key
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks.attribution import Attribution, attribute
from tensorblame.leaks.by_scan import borrowed_bytes, largest_gain
from tensorblame.leaks.growth import Growth
from tensorblame.leaks.thresholds import FEWEST_LEVELS, FEWEST_NEW_SITES
from tensorblame.leaks.trend import measure
from tensorblame.model.remedies import Remedy
from tensorblame.model.trace import Pool, Space


def _growth(
    run: RunIndex, space: Space, parts: Mapping[int, float], holder: HolderPath | None
) -> Growth | None:
    timeline, last = run.timeline, len(run.timeline.samples) - 1
    series = Series.sum_of([(timeline.by_site[site], part) for site, part in parts.items()])
    points = series.points()
    # What the last step left behind is in no sample.
    at_end = [(run.trace.sites[site], part) for site, part in parts.items()]
    if sum(site.live_blocks for site, _ in at_end) > max(series.blocks) and points[-1][0] < last:
        points.append((last, round(sum(site.live_bytes * part for site, part in at_end))))
    if not (trend := measure(timeline, points)):
        return None
    top = trend.top + (series.bytes_at(trend.top) < trend.height)  # it may show a sample late
    blocks = series.blocks_at(top) + (top > last) - series.blocks_at(trend.start)
    is_replaced = blocks * 2 < trend.levels
    if is_replaced and trend.shape == "too short":  # the size of a batch varies
        return None
    sites = {at: round(part * timeline.by_site[at].bytes_at(top)) for at, part in parts.items()}
    growth = Growth.of(run, trend, "tensors", device=space.device, sites=sites, holder=holder)
    return replace(growth, is_replaced=is_replaced and space.holds_tensors)


def _without_holder(run: RunIndex, space: Space, shares: Mapping[int, float]) -> Iterator[Growth]:
    """Sites that behave alike are taken together, so that noise in one hides no leak in another."""
    timeline, units = run.timeline, run.timeline.changing_sites(space)
    pools: dict[object, dict[int, float]] = defaultdict(dict)
    for site, part in shares.items():
        series = timeline.alternating_sites.get(units.get(site, ())) or timeline.by_site[site]
        if series.change_count == 1:  # generated code may leave memory at a new site in each step
            kind: object = "once"
        elif max(series.blocks) < 2:
            kind = "larger" if series.keeps_rising else None
        else:
            trend = measure(timeline, series.points())
            kind = trend and (trend.shape == "plateau", trend.falls)
        pools[kind][site] = part
    for kind, parts in pools.items():
        growth = _growth(run, space, parts, None)
        if growth and (kind != "once" or growth.trend.levels >= FEWEST_NEW_SITES):
            yield growth


def tensor_growth(run: RunIndex) -> Iterator[Growth]:
    for space in (space for space in run.trace.peaks if space.holds_tensors):
        sites = run.timeline.changing_sites(space)
        left: dict[int, float] = dict.fromkeys(sites, 1.0)
        single: dict[Key, list[Attribution]] = defaultdict(list)
        for one in attribute(run, sites):
            for site, part in one.parts.items():
                left[site] = left.get(site, 0) - part
            if growth := _growth(run, space, one.parts, one.holder):
                yield growth
            elif all(run.timeline.by_site[site].change_count == 1 for site in one.parts):
                single[one.holder.path.key[:2]].append(one)
        # The links of a chain each have a path of their own, and rise only once.
        for links in single.values():
            parts = {site: part for link in links for site, part in link.parts.items()}
            longest = max((link.holder for link in links), key=lambda holder: holder.level)
            growth = _growth(run, space, parts, longest)
            if growth and growth.trend.levels >= FEWEST_LEVELS:
                yield growth
        yield from _without_holder(run, space, {s: part for s, part in left.items() if part > 1e-6})


def driver_growth(run: RunIndex) -> Iterator[Growth]:
    for space in (space for space in run.trace.peaks if space.pool in (Pool.DRIVER, Pool.PINNED)):
        sites = dict.fromkeys(run.timeline.changing_sites(space), 1.0)
        for growth in _without_holder(run, space, sites):
            if space.pool is Pool.PINNED:
                holder = largest_gain(run, borrowed_bytes)[0]
                yield growth.but(subject="pinned", kind="host-heap", holder=holder)
            else:
                fix, cause = (Remedy("free-outside-memory"),), f"driver of {space.device}"
                yield growth.but(
                    subject="outside pytorch", kind="outside-pytorch", fix=fix, cause=cause
                )
