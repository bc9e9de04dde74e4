"""When to scan the heap: in the first steps, when new growth begins, and ever more rarely while it
goes on. Between scans come checks, which take a look at the totals and cost next to nothing."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tensorblame.model.scan import SCANS_COMPARED
from tensorblame.model.trace import StepKind
from tensorblame.record.scan.pause import Progress
from tensorblame.record.scan.unseen import HOST_UNIT, TENSOR_UNIT, UnseenGrowth

_FIRST_GAP = 4  # so the first series is at steps 2, 6 and 10
_EARLY_SCANS = 2  # these need no growth
# Only a check sees growth that fits in freed memory. The next comes after this share of the steps
# since the last scan, or sooner if checks then take less than that share of the time.
_CHECK_SHARE, _CHECK_TIME_SHARE = 1 / 8, 0.0005
# The core makes so many checks in a row by itself, while the slight changes that it overlooks
# cannot add up to a unit.
_IDLE_CHECKS, _MOST_UNSEEN_IF_IDLE = 8, 0.75

# Once the free scans are spent, scans may take this share of the time. Memory that has grown by
# half since the last scan gets one anyway, as the job may not live much longer.
_FREE_SCANS, _FREE_REFUSAL_SCANS = 8, 3
_TIME_SHARE = 0.01
_URGENT_GROWTH = 1.5
# So many units of new growth get a series too. Each scan beyond the share raises that bar.
_FIRST_BAR, _BAR_FACTOR = 4, 1.6
_LONGEST_SERIES = 3  # times the wait before its first scan

# Seconds to wait for another thread's operation. The wait is longer only while memory grows.
_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 0.1, 5.0

_ENDLESS = 2**64 - 1


class Watch(NamedTuple):
    """Pause at any step from `tick` on, at one where either total has risen that far above its
    lowest since now, and at one whose kind is `step_kind` or better. If no memory has changed
    by `tick`, the core takes the next of `idle_ticks` for it, with no pause."""

    tick: int
    tensor_rise: int = _ENDLESS
    host_rise: int = _ENDLESS
    step_kind: int = len(StepKind)
    idle_ticks: tuple[int, ...] = ()


NEVER = Watch(_ENDLESS)


def _rest_ns(before: Progress, after: Progress) -> int:
    return int((after.time_ns - before.time_ns) / _TIME_SHARE)


def _has_grown(before: Progress, now: Progress) -> bool:
    return (
        now.tensor_bytes >= before.tensor_bytes + TENSOR_UNIT
        or now.host_bytes >= before.host_bytes + HOST_UNIT
    )


def _is_urgent(last: Progress, now: Progress) -> bool:
    return (
        now.tensor_bytes > last.tensor_bytes * _URGENT_GROWTH
        or now.host_bytes > last.host_bytes * _URGENT_GROWTH
    )


class Schedule:
    """At each pause that `watch` brings, ask is_due, and then call postpone, blocked or scanned."""

    def __init__(self, workers_have_grown: Callable[[], bool]) -> None:
        """That takes longer than a check, and is asked only at doubling gaps."""
        self._workers_have_grown = workers_have_grown
        self.watch = Watch(2, step_kind=StepKind.OPTIMIZER)
        self.patience = _SHORTEST_PATIENCE
        self._rested_at_ns = self._rested_from_refusal_at_ns = self._refusal_scans = 0
        self._begin()

    def _begin(self) -> None:
        self._growth = UnseenGrowth()
        self._last: Progress | None = None
        self._scans = 0
        # The scans of a series are close together, with growth between them, whatever they cost.
        self._series_left, self._series_ends = SCANS_COMPARED, _ENDLESS
        self._series_tick: int | None = None  # from which its next one is due, as of this check
        self._gap = self._shortest_gap = _FIRST_GAP
        self._bar: float = _FIRST_BAR
        self._needs_no_growth = self._grew_in_training = False
        self._blocked: Progress | None = None
        self._blocked_gap = 0
        self._checked: Progress | None = None
        self._check_gap = _ENDLESS  # the steps that pay for one check
        self._workers_tick: int | None = None  # from which they are due for a look
        self._is_idle = False  # only a change in memory can bring a scan

    def begin_again_if_better(self, now: Progress) -> bool:
        """What came before a better kind of step was set-up, and may have stretched the wait."""
        is_better = now.step_kind >= self.watch.step_kind
        if is_better:
            self._begin()
            self.watch = Watch(now.ticks + 1, step_kind=now.step_kind + 1)
        return is_better

    @property
    def has_only_loops(self) -> bool:
        return self.watch.step_kind <= StepKind.OPTIMIZER

    def is_due(self, now: Progress, sites: Mapping[int, int], *, is_building: bool) -> bool:
        """`sites` has the live bytes of each. A loop that builds a data set gets only a series."""
        growth = self._growth.measure(now, sites, is_building=is_building)
        self._look_at_workers(now)
        is_waiting = self._needs_no_growth or self._workers_tick is not None
        self._is_idle = growth.unseen < _MOST_UNSEEN_IF_IDLE and not is_waiting
        last, is_rested = self._last, now.time_ns >= self._rested_at_ns
        if last is None or self._scans < _EARLY_SCANS:
            self._series_tick = last.ticks + self._gap if last else 0
            return now.ticks >= self._series_tick
        if self._blocked:
            return True
        if now.ticks > self._series_ends:
            self._series_left = 0
        self._series_tick = None
        if growth.news >= (1 if is_rested else self._bar):
            self._series_tick = last.ticks + _FIRST_GAP
            # A series' first scan knows no pace yet, so its second is a surprise too.
            if self._series_left < SCANS_COMPARED - 1:
                self._series_left = SCANS_COMPARED
                self._series_ends = now.ticks + _LONGEST_SERIES * (now.ticks - last.ticks)
        elif self._series_left and growth.unseen >= 1:
            self._series_tick = last.ticks + self._shortest_gap
        if self._series_tick is not None:
            return now.ticks >= self._series_tick
        if now.ticks < last.ticks + self._gap or not (growth.unseen >= 1 or self._needs_no_growth):
            return False
        is_free = self._scans < _FREE_SCANS or _is_urgent(last, now)
        return is_rested or (is_free and not is_building)

    def _look_at_workers(self, now: Progress) -> None:
        is_due = self._workers_tick is not None and now.ticks >= self._workers_tick
        if is_due and self._last and not self._needs_no_growth:
            self._needs_no_growth = self._workers_have_grown()
            self._workers_tick = 2 * now.ticks - self._last.ticks

    def allow_new_series(self, now: Progress) -> None:
        """Call it in a scan. Later ones see more, so the rules need enough of those, far apart."""
        self._series_left, self._series_ends = SCANS_COMPARED, _ENDLESS
        self._series_tick = None  # this scan is not one of them
        self._shortest_gap = max(now.ticks // 4, _FIRST_GAP)

    def _check_after(self, tick: int) -> int:
        scanned_at = self._last.ticks if self._last else 0
        wait = max(int((tick - scanned_at) * _CHECK_SHARE), _FIRST_GAP)
        later = tick + min(wait, self._check_gap)
        return min(later, scanned_at + self._gap) if tick < scanned_at + self._gap else later

    def _checks_after(self, tick: int) -> Iterator[int]:
        for _ in range(_IDLE_CHECKS):
            yield (tick := self._check_after(tick))

    def postpone(self, now: Progress, check_ns: int, *, may_idle: bool) -> None:
        """Checks become rarer too. So that noise cannot bring one at every step, the next takes
        twice the rise, until one comes by its tick. This one has cost `check_ns`. With `may_idle`,
        the caller has no use for a check at which nothing has changed."""
        if self._checked:
            pace = (now.ticks - self._checked.ticks) / max(now.time_ns - self._checked.time_ns, 1)
            self._check_gap = max(int(check_ns / _CHECK_TIME_SHARE * pace), _FIRST_GAP)
        self._checked = now
        watch = self.watch
        if now.ticks >= watch.tick:
            self._growth.follow_fall()
            watch = Watch(self._check_after(now.ticks), TENSOR_UNIT, HOST_UNIT, watch.step_kind)
        is_idle = may_idle and self._is_idle and self._series_tick is None
        self.watch = watch._replace(
            tick=self._series_tick or watch.tick,
            tensor_rise=max(watch.tensor_rise, 2 * now.tensor_rise),
            host_rise=max(watch.host_rise, 2 * now.host_rise),
            idle_ticks=tuple(self._checks_after(watch.tick)) if is_idle else (),
        )

    def blocked(self, now: Progress) -> None:
        """The scan could not be taken."""
        if self._blocked and _has_grown(self._blocked, now):
            self.patience = min(self.patience * 2, _LONGEST_PATIENCE)
        self._blocked_gap, self._blocked = max(self._blocked_gap * 2, 1), now
        self.watch = Watch(now.ticks + self._blocked_gap, step_kind=self.watch.step_kind)

    def scanned(
        self, before: Progress, after: Progress, *, may_grow_unrecorded: bool, has_workers: bool
    ) -> None:
        """The recorder sees neither workers nor autograd nodes, so those need no sign of growth."""
        self._growth.scanned(before, after)
        self._scans += 1
        if self._series_tick is not None:
            self._series_left -= 1
            if self._scans > SCANS_COMPARED and before.time_ns < self._rested_at_ns:
                self._bar *= _BAR_FACTOR
        self._rested_at_ns = max(self._rested_at_ns, after.time_ns) + _rest_ns(before, after)

        # A validation loop between two epochs says nothing about what training leaves behind.
        if before.step_kind + 1 >= self.watch.step_kind:
            self._grew_in_training = may_grow_unrecorded
        source_changed = self._last is not None and before.step_kind != self._last.step_kind
        self._needs_no_growth = source_changed or may_grow_unrecorded or self._grew_in_training
        starts_over = source_changed or (self._series_tick is not None and self._series_left)
        self._gap = max(0 if starts_over else self._gap * 2, self._shortest_gap)
        self._last, self._blocked, self._blocked_gap = after, None, 0
        self._checked = after
        self._workers_tick = after.ticks + self._gap if has_workers else None
        self.patience = _SHORTEST_PATIENCE
        tick = after.ticks + max(min(self._gap // 2, self._check_gap), self._shortest_gap)
        self.watch = Watch(tick, TENSOR_UNIT, HOST_UNIT, self.watch.step_kind)

    def is_due_at_refusal(self, now: Progress) -> bool:
        is_free = self._refusal_scans < _FREE_REFUSAL_SCANS
        return is_free or now.time_ns >= self._rested_from_refusal_at_ns

    def scanned_at_refusal(self, before: Progress, after: Progress) -> None:
        self._refusal_scans += 1
        self._rested_from_refusal_at_ns = after.time_ns + _rest_ns(before, after)
