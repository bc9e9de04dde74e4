"""The one measure of growth. It describes a series of amounts, and judges nothing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import sub, truediv
from typing import Literal, NamedTuple

from tensorblame.analysis.growth.timeline import Timeline
from tensorblame.leaks import thresholds as at

Shape = Literal["rising", "paused", "slowing", "plateau", "too short"]
# Whether a climb was given back for long enough to rely on, or fell only before or briefly.
Falls = Literal["never", "sawtooth", "unsure"]


@dataclass(frozen=True)
class Trend:
    """Of the highest climb. Its steps are only those of the loops in which it rises."""

    shape: Shape
    falls: Falls
    climbs: int
    start: int  # the samples of its first and last rise
    top: int
    levels: int
    height: int  # the amount at the top
    at_end: int
    gained: int  # less any early jump
    per_step: float  # of the whole run
    rise_steps: int
    steps_after: int


class _Point(NamedTuple):
    sample: int
    clock: int
    value: int


def _own_clock(timeline: Timeline, points: Sequence[tuple[int, int]], scanned: bool) -> list[int]:
    """Steps by sample, of the loops in which it rises. A quiet test loop does not end a leak."""
    rises: Counter[int] = Counter()
    for (before, low), (sample, high) in pairwise(points):
        between = timeline.sources[min(before + 1, sample) if scanned else sample : sample + 1]
        for source, count in Counter(between).items() if high > low else ():
            rises[source] += (high - low) * count // len(between) + 1 if scanned else 1
    least = max(rises.values(), default=0) * at.OWN_LOOP
    return timeline.clock(frozenset(source for source in rises if rises[source] >= least))


def _climbs(points: list[_Point]) -> list[list[_Point]]:
    """Splits where it falls by much of its range, and ends each part at its highest."""
    values = [point.value for point in points]
    fall, starts, top = (max(values) - min(values)) * at.RELEASE, [0], values[0]
    for index, value in enumerate(values):
        if top - value > fall:
            starts.append(index)
        top = value if top - value > fall else max(top, value)
    ends = (values.index(max(values[a:b]), a) for a, b in pairwise([*starts, len(values)]))
    return [points[start : end + 1] for start, end in zip(starts, ends, strict=True)]


def _levels(climb: list[_Point]) -> list[_Point]:
    """Its base, and each rise of its floor, which is the least that is held then or later."""
    floor = list(accumulate((point.value for point in reversed(climb)), min))[::-1]
    return [
        point._replace(value=value)
        for point, value, before in zip(climb, floor, [None, *floor], strict=False)
        if value != before
    ]


def _waits(knots: list[_Point]) -> list[int]:
    return [max(after.clock - before.clock, 1) for before, after in pairwise(knots)]


def _telling(knots: list[_Point]) -> list[_Point]:
    """Without the drift before the first real rise, and with one lone jump cut down to size."""
    rises = [after.value - before.value for before, after in pairwise(knots)]
    waits = _waits(knots)
    paces = sorted(zip(map(truediv, rises, waits), range(len(rises)), strict=True))
    if len(rises) > 2 and paces[-1][0] > paces[-2][0] * at.LONE_JUMP:
        rises[paces[-1][1]] = round(paces[-2][0] * waits[paces[-1][1]])
    least, pace = max(rises) * at.DRIFT, sum(rises) / sum(waits) * at.SLOWING
    skipped = next(n for n, rise in enumerate(rises) if rise >= min(least, pace * waits[n]))
    values = accumulate(rises[skipped:], initial=0)
    return [knot._replace(value=value) for knot, value in zip(knots[skipped:], values, strict=True)]


def _gains_by_third(knots: list[_Point]) -> list[float]:
    """Straight lines join the rises, which keeps the pace right if they come only now and then."""
    clocks, values = [knot.clock for knot in knots], [float(knots[0].value)]
    for thirds in (1, 2):
        clock = clocks[0] + (clocks[-1] - clocks[0]) * thirds / 3
        index = max(bisect_left(clocks, clock), 1)
        low, high = knots[index - 1 : index + 1]
        share = (clock - low.clock) / max(high.clock - low.clock, 1)
        values.append(low.value + (high.value - low.value) * share)
    return [after - before for before, after in pairwise([*values, knots[-1].value])]


def _shape(knots: list[_Point], quiet: int, fewest: int, scanned: bool) -> Shape:
    waits = _waits(knots)
    is_overdue = quiet > max(waits) * (1 if scanned else at.OVERDUE)  # scans come when it rises
    if len(knots) < fewest:
        return "plateau" if is_overdue else "too short"
    if is_overdue and quiet >= max(sum(waits) * at.LASTING, at.FEWEST_QUIET_STEPS):
        return "plateau"
    # One long wait between scans has the same pace throughout, whatever happened in it.
    if scanned and len(knots) > fewest and waits[-1] > sum(waits[:-1]):
        before = knots[-2].value / max(sum(waits[:-1]), 1) * waits[-1]
        if (last := knots[-1].value - knots[-2].value) < before * at.SLOWING**2:
            return "plateau" if last <= before * at.LEVELLED else "slowing"
    early, middle, late = gains = _gains_by_third(knots)
    slows_twice = late < middle * at.SLOWING_TWICE < early * at.SLOWING_TWICE**2
    if late < middle * at.SLOWING or slows_twice:
        return "plateau" if late <= sum(gains) * at.LEVELLED else "slowing"
    return "paused" if is_overdue and quiet > sum(waits) * at.BRIEF_PAUSE else "rising"


def _length(levels: list[_Point]) -> int:
    return levels[-1].clock - levels[min(1, len(levels) - 1)].clock


def _telling_climb(climbs: list[list[_Point]], fewest: int) -> list[_Point]:
    """The first that is about as high as any, unless the last has gone on for much longer."""
    lowest, last = min(each[0].value for each in climbs), climbs[-1]
    real = [each for each in climbs if len(each) > 2] or climbs
    least = (max(each[-1].value for each in real) - lowest) / at.OUTGROWN
    first = next(each for each in real if each[-1].value - lowest >= least)
    return last if len(last) > fewest and _length(last) > at.OVERDUE * _length(first) else first


def _after_warm_up(levels: list[_Point]) -> list[_Point]:
    """What came before one long wait, if it has risen often enough since."""
    waits = _waits(levels)
    gap = waits.index(longest := max(waits))
    is_late = 0 < gap <= len(waits) - at.FEWEST_LEVELS and longest > sum(waits[gap + 1 :])
    return levels[gap:] if is_late and longest > at.OVERDUE * sorted(waits)[-2] else levels


def _floor(climbs: list[list[_Point]]) -> list[_Point] | None:
    """Their starts, if each is higher than the last. That is a leak under a sawtooth."""
    lows = [each[0] for each in climbs]
    if len(lows) < at.FEWEST_LEVELS or any(a.value >= b.value for a, b in pairwise(lows)):
        return None
    one_rise = max((each[-1].value - each[0].value) / len(each) for each in climbs)
    return lows if lows[-1].value - lows[1].value > at.ABOUT * one_rise else None


def _without_blips(points: list[_Point], clock: Sequence[int]) -> list[_Point]:
    # What the last pass of its loop leaves behind shows only at the next loop's first sample.
    for index, (sample, now, value) in enumerate(points):
        if sample > 1 and now == clock[sample - 1] > clock[sample - 2]:
            points[index] = _Point(sample - 1, now + 1, value)
    trios = zip(points, points[1:], points[2:], strict=False)
    return [points[0], *(b for a, b, c in trios if not b.value > c.value >= a.value), points[-1]]


def largest_rise(values: Sequence[int]) -> int:
    """From any one to a later one."""
    return max(map(sub, values, accumulate(values, min)), default=0)


def measure(
    timeline: Timeline, points: Sequence[tuple[int, int]], *, scanned: bool = False
) -> Trend | None:
    """None if it never rose twice in a row. Each point is a sample and an amount.

    An amount lasts until the next point, and the last to the run's end. If they are `scanned`,
    nothing is known between or after them.
    """
    if len(points) < 3:
        return None
    clock = _own_clock(timeline, points, scanned)
    kept = [_Point(sample, clock[sample], value) for sample, value in points]
    climbs = [*map(_levels, _climbs(kept if scanned else _without_blips(kept, clock)))]
    climbs = [floor] if (floor := _floor(climbs)) else climbs
    fewest = at.FEWEST_SCANS if scanned else at.FEWEST_LEVELS
    if len(levels := _telling_climb(climbs, fewest)) < 3:
        return None
    later = climbs[climbs.index(levels) + 1 :]
    if not (later or scanned) and (late := _after_warm_up(levels)) is not levels:
        levels, climbs = late, [late]

    base, first, top = levels[0], levels[1], levels[-1]
    knots = _telling(levels if scanned and base.value else levels[1:])
    length = max(top.clock - knots[0].clock, 1)
    after = max(clock[points[-1][0] if scanned else -1] - top.clock, 0)
    quiet = (0 if scanned else later[0][0].clock - 1 - top.clock) if later else after
    shape, (early, middle, late_gain) = (
        _shape(knots, quiet, fewest, scanned),
        _gains_by_third(knots),
    )
    pace, gained = (early + middle + late_gain) / length, top.value - base.value
    if shape == "rising":
        pace, rises = (middle + late_gain) * 1.5 / length, len(knots) - 1
        gained = min(gained, round(pace * length * (1 + (knots[0].sample > base.sample) / rises)))
    own, every = (max(by[top.sample] - by[knots[0].sample], 1) for by in (clock, timeline.steps))

    teeth = [_length(each) for each in climbs if len(each) > 2]
    is_habit = len(teeth) >= at.HABIT and min(teeth) > length * at.SHORTEST_TOOTH
    is_sawtooth = is_habit or (later and after >= length * at.LASTING)
    has_fallen = len(teeth) > 1 or (later and after > 1)
    return Trend(
        shape,
        "sawtooth" if is_sawtooth else "unsure" if has_fallen else "never",
        len(teeth),
        first.sample,
        top.sample,
        len(levels) - 1,
        top.value,
        points[-1][1],
        gained,
        pace * own / every,
        length,
        after,
    )
