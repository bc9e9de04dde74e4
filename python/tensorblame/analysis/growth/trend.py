"""Tells steady growth from warm-up, a plateau, a sawtooth and noise."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import sub

FEWEST_RISES = 5


@dataclass(frozen=True)
class Trend:
    start: int  # the index of the last value before the growth
    gained: int
    per_step: float


def largest_drop(values: Sequence[int]) -> int:
    return int(max(map(sub, accumulate(values, max), values)))


def swings(values: Sequence[int]) -> bool:
    """Rules most series out quickly: a recent drop is already too large for any gain."""
    recent = values[-16:]
    return values[-1] - min(values) <= 2 * max(0, *map(sub, recent, recent[1:]))


def _steady_rate(steps: Sequence[int], floor: list[int], rises: list[int]) -> float | None:
    """The rate over the later rises, if it has not been falling away."""
    longest_wait = max(steps[after] - steps[before] for before, after in pairwise(rises))
    if steps[-1] - steps[rises[-1]] > 2 * longest_wait:
        return None
    first, last = steps[rises[0]], steps[rises[-1]]
    marks = [first + (last - first) * thirds // 3 for thirds in (1, 2, 3)]
    # Measuring from one rise to another keeps the rate right when memory grows only now and then.
    a, b, c = (rises[bisect_right(rises, mark, key=steps.__getitem__) - 1] for mark in marks)
    if not a < b < c:
        return None
    middle = (floor[b] - floor[a]) / (steps[b] - steps[a])
    late = (floor[c] - floor[b]) / (steps[c] - steps[b])
    return (floor[c] - floor[a]) / (steps[c] - steps[a]) if late >= middle / 2 else None


def find_trend(steps: Sequence[int], values: Sequence[int]) -> Trend | None:
    """Growth that lasts to the end of the series.

    Only the floor counts: at each step, the least that is live then or later. The floor must rise
    several times, still be rising at the end, and gain well over what was ever given back at once.
    """
    floor = list(accumulate(reversed(values), min))[::-1]
    rises = [index for index in range(1, len(floor)) if floor[index] > floor[index - 1]]
    if len(rises) < FEWEST_RISES:
        return None
    drop = largest_drop(values)
    # Earlier rises may be warm-up, with a long quiet time before the growth begins.
    for skipped in sorted({0, 1, 2, len(rises) // 4, len(rises) // 2}):
        later = rises[skipped:]
        if len(later) < FEWEST_RISES:
            break
        gained = floor[-1] - floor[later[0] - 1]
        rate = _steady_rate(steps, floor, later)
        if rate and min(gained, rate * (steps[-1] - steps[later[0] - 1])) > 2 * drop:
            return Trend(later[0] - 1, gained, rate)
    return None
