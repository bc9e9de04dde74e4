"""Keeps count of the memory that no scan has seen, and of how much of that is a surprise.

A source is an allocation site, the host's resident size, or what is in use on its heap. Its memory
is unseen where it is above the most that a scan found there, so a sawtooth has none after its first
tooth. malloc keeps some of the pages of a step's temporaries, now more and now fewer, so the size
is never unseen while those and the other sources account for it.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorblame.record.scan.pause import Progress
from tensorblame.units import KIB, MIB

# The least growth that is worth a scan. Amounts are in these units.
TENSOR_UNIT, HOST_UNIT = 64 * KIB, MIB

_RESIDENT, _IN_USE = _ON_HOST = -1, -2
_SURPRISING_PACE = 4  # times the pace between the last two scans
# The host has no sites by which to tell a second tooth from a new leak. So its mark follows a deep
# fall, but only a few times.
_DEEP_FALL, _MOST_FALLS = 16, 2


class Growth(NamedTuple):
    unseen: float
    news: float  # the part that the pace so far does not account for


@dataclass
class _Rise:
    pace: float  # for each tick
    highest: float
    at_tick: int


def _on_host(now: Progress) -> dict[int, float]:
    return {_RESIDENT: now.host_bytes / HOST_UNIT, _IN_USE: now.heap_bytes / HOST_UNIT}


class UnseenGrowth:
    def __init__(self) -> None:
        self._marks: dict[int, float] = {}
        self._rising: dict[int, _Rise] = {}
        self._levels: dict[int, float] = {}
        self._falls: Counter[int] = Counter()
        self._scanned_at = self._swing = 0
        self._least_rest = math.inf  # of the size, besides the heap in use and tensors
        self._accounted = 0.0  # the size that is no news

    def measure(self, now: Progress, sites: Mapping[int, int], *, is_building: bool) -> Growth:
        """`sites` has the live bytes of each."""
        levels = {site: size / TENSOR_UNIT for site, size in sites.items()} | _on_host(now)
        self._follow_moves(levels)
        self._levels = levels
        self._account_for_size(now)
        self._forget_ended_rises(now.ticks)
        unseen = self._unseen()
        news = unseen.copy()
        for source in unseen.keys() & self._rising.keys():
            expected = self._rising[source].pace * (now.ticks - self._scanned_at)
            news[source] = max(unseen[source] - _SURPRISING_PACE * expected, 0)
        if is_building and self._rising.keys() - _ON_HOST:  # the host goes with the tensors
            news = {source: amount for source, amount in news.items() if source not in _ON_HOST}
        return Growth(_larger_part(unseen), _larger_part(news))

    def follow_fall(self) -> None:
        for source in _ON_HOST:
            level = self._levels[source]
            if (
                level < self._marks.get(source, 0) - _DEEP_FALL
                and self._falls[source] < _MOST_FALLS
            ):
                self._marks[source] = level
                self._falls[source] += 1

    def scanned(self, before: Progress, after: Progress) -> None:
        """A scan has seen what was last measured."""
        ticks = max(before.ticks - self._scanned_at, 1)
        self._rising = {
            source: _Rise(amount / ticks, self._levels[source], before.ticks)
            for source, amount in self._unseen().items()
        }
        self._marks.update({source: rise.highest for source, rise in self._rising.items()})
        added = {at: level - _on_host(before)[at] for at, level in _on_host(after).items()}
        for source, amount in added.items():  # by the scan itself
            self._marks[source] = self._marks.get(source, 0) + amount
        self._least_rest += (added[_RESIDENT] - added[_IN_USE]) * HOST_UNIT
        self._scanned_at = before.ticks

    def _follow_moves(self, levels: Mapping[int, float]) -> None:
        """A loop that is called again from another line has new sites. Where one of those holds
        just what an old one has let go of, that memory is as well known as it was."""
        left = {self._levels[site]: site for site in self._levels.keys() - levels.keys()}
        for site in levels.keys() - self._levels.keys():
            if levels[site] in left:
                seen = min(self._marks.get(left[levels[site]], 0), levels[site])
                self._marks[site] = max(self._marks.get(site, 0), seen)

    def _account_for_size(self, now: Progress) -> None:
        in_use = now.heap_bytes + now.cpu_tensors
        self._least_rest = min(self._least_rest, now.host_bytes - in_use)
        self._swing = max(self._swing, now.swing)
        self._accounted = (in_use + self._least_rest + self._swing) / HOST_UNIT if now.swing else 0

    def _unseen(self) -> dict[int, float]:
        marks = self._marks | {_RESIDENT: max(self._marks.get(_RESIDENT, 0), self._accounted)}
        above = ((at, level - marks.get(at, 0)) for at, level in self._levels.items())
        return {source: amount for source, amount in above if amount > 0}

    def _forget_ended_rises(self, tick: int) -> None:
        for source, rise in list(self._rising.items()):
            if (level := self._levels.get(source, 0)) > rise.highest:
                rise.highest, rise.at_tick = level, tick
            elif source not in _ON_HOST and level < rise.highest / 2:
                # It was a tooth, whose top lay between two checks.
                self._marks[source] = rise.highest * 2
                del self._rising[source]
            elif rise.pace * (tick - rise.at_tick) >= _SURPRISING_PACE:
                del self._rising[source]


def _larger_part(amounts: Mapping[int, float]) -> float:
    """Of tensors and the two measures of the host, since they overlap."""
    on_host = [amounts.get(source, 0) for source in _ON_HOST]
    return max(*on_host, sum(amounts.values()) - sum(on_host))
