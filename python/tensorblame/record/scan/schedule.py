"""When to scan the heap: in the first steps, then only while memory grows, and ever more rarely."""

from typing import NamedTuple

from tensorblame.model.trace import StepKind
from tensorblame.record.scan.pause import Progress
from tensorblame.units import KIB, MIB

_FIRST_GAP = 4  # so steps 2, 6 and 10 give the three scans that the rules compare
_EARLY_SCANS = 2
_TENSOR_GROWTH = 64 * KIB
_HOST_GROWTH = 1 * MIB

# Once the free scans are spent, scans may take this share of the time. Memory that has grown by
# half since the last scan gets one anyway, as the job may not live much longer.
_FREE_SCANS, _FREE_REFUSAL_SCANS = 8, 3
_TIME_SHARE = 0.01
_URGENT_GROWTH = 1.5
_SERIES = 3  # the scans that the rules compare, and all that a loop gets which builds a data set

# Seconds to wait for another thread's operation. The wait is longer only while memory grows.
_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 0.1, 5.0


class Watch(NamedTuple):
    """Pause at the first step from `tick` on at which either total is reached, and at any step
    whose kind is `step_kind` or better."""

    tick: int
    tensor_bytes: int
    host_bytes: int
    step_kind: int


NEVER = Watch(2**64 - 1, 0, 0, len(StepKind))


def _rested_at(before: Progress, after: Progress) -> int:
    return after.time_ns + int((after.time_ns - before.time_ns) / _TIME_SHARE)


def _has_grown(before: Progress, now: Progress) -> bool:
    return (
        now.tensor_bytes >= before.tensor_bytes + _TENSOR_GROWTH
        or now.host_bytes >= before.host_bytes + _HOST_GROWTH
    )


class Schedule:
    def __init__(self) -> None:
        self.watch = Watch(2, 0, 0, StepKind.OPTIMIZER)
        self._gap = self._shortest_gap = _FIRST_GAP
        self._scans, self._free_scans = 0, _FREE_SCANS
        self._last: Progress | None = None
        self._rested_at_ns = 0
        self._grew_in_training = False
        self._building_scans = 0
        self._refusal_scans = 0
        self._blocked: Progress | None = None
        self.patience = _SHORTEST_PATIENCE
        self._rested_from_refusal_at_ns = 0

    def begin_again_if_better(self, now: Progress) -> bool:
        """What came before a better kind of step was set-up, and may have stretched the wait."""
        is_better = now.step_kind >= self.watch.step_kind
        if is_better:
            self._scans, self._last = 0, None
            self.watch = Watch(now.ticks + 1, 0, 0, now.step_kind + 1)
        return is_better

    @property
    def has_only_loops(self) -> bool:
        return self.watch.step_kind <= StepKind.OPTIMIZER

    def is_due(self, now: Progress, *, is_building: bool) -> bool:
        last = self._last
        if last and now.loop != last.loop:
            self._building_scans = 0
        if last is None or now.time_ns >= self._rested_at_ns:
            return True
        is_urgent = (
            now.tensor_bytes > last.tensor_bytes * _URGENT_GROWTH
            or now.host_bytes > last.host_bytes * _URGENT_GROWTH
        )
        if is_building and self._building_scans >= _SERIES:
            return False
        return is_urgent or self._scans < self._free_scans

    def allow_new_series(self, now: Progress) -> None:
        """Call it in a scan. Later ones see more, so the rules need enough of those, far apart."""
        self._free_scans = max(self._free_scans, self._scans + 1 + _SERIES)
        self._shortest_gap = max(now.ticks // 4, _FIRST_GAP)

    def is_due_at_refusal(self, now: Progress) -> bool:
        is_free = self._refusal_scans < _FREE_REFUSAL_SCANS
        return is_free or now.time_ns >= self._rested_from_refusal_at_ns

    def scanned_at_refusal(self, before: Progress, after: Progress) -> None:
        self._refusal_scans += 1
        self._rested_from_refusal_at_ns = _rested_at(before, after)

    def postpone(self, now: Progress) -> None:
        self._gap += self._gap // 4 + 1
        self.watch = self.watch._replace(tick=now.ticks + self._gap // 4)

    def blocked(self, now: Progress) -> None:
        """The scan could not be taken."""
        if self._blocked and _has_grown(self._blocked, now):
            self.patience = min(self.patience * 2, _LONGEST_PATIENCE)
        self._gap, self._blocked = self._gap * 2, now
        self.watch = self.watch._replace(tick=now.ticks + self._gap // 8)

    def scanned(self, before: Progress, after: Progress, *, unseen_growth: bool) -> None:
        # Growth that was already there when the wait ended goes on; later growth is news.
        goes_on = before.ticks == self.watch.tick and self._scans >= _EARLY_SCANS
        source_changed = self._last is not None and before.step_kind != self._last.step_kind
        self._gap = self._gap * 2 if goes_on and not source_changed else 0
        self._gap = max(self._gap, self._shortest_gap)
        self._scans += 1
        last = self._last
        if last is None or before.tensor_bytes > last.tensor_bytes or _has_grown(last, before):
            self._building_scans += 1
        self._last, self._blocked, self.patience = after, None, _SHORTEST_PATIENCE
        self._rested_at_ns = _rested_at(before, after)
        self.watch = Watch(after.ticks + self._gap, 0, 0, self.watch.step_kind)
        # A validation loop between two epochs says nothing about what training leaves behind.
        if before.step_kind + 1 >= self.watch.step_kind:
            self._grew_in_training = unseen_growth
        unseen_growth |= self._grew_in_training
        # The recorder sees neither workers nor autograd nodes, so those are looked at regardless.
        if not (self._scans < _EARLY_SCANS or source_changed or unseen_growth):
            self.watch = self.watch._replace(
                tensor_bytes=after.tensor_bytes + _TENSOR_GROWTH,
                host_bytes=after.host_bytes + _HOST_GROWTH,
            )
