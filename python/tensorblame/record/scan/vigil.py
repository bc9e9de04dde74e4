"""Puts off the scans of a child process until its memory keeps growing. It runs inside a pause.

A scan takes a fork's shared pages away from it, and workers may be started at every epoch.
"""

from collections import deque

from tensorblame.extension import core
from tensorblame.model.trace import StepKind
from tensorblame.record.journal import Journal
from tensorblame.record.scan.heap_gauge import HeapGauge
from tensorblame.record.scan.pause import Progress, progress
from tensorblame.record.scan.schedule import Watch
from tensorblame.units import KIB, MIB

# The growth of tensors and of the rest of the heap that ends the vigil.
_IN_CHILD, _IN_WORKER = (256 * KIB, MIB), (4 * MIB, 4 * MIB)
_READINGS, _SHORTEST_GAP, _GAP_SHARE = 3, 2, 1 / 8


class _Level:
    """One amount. It keeps growing if it is at a new height, and has lately stayed high."""

    def __init__(self) -> None:
        self._first: int | None = None
        self._latest: deque[int] = deque(maxlen=_READINGS)
        self._highest = 0

    def keeps_growing(self, amount: int, by: int) -> bool:
        if self._first is None:
            self._first = amount
        self._latest.append(amount)
        is_new_height = amount >= self._highest + by // 16
        self._highest = amount if is_new_height else self._highest
        return is_new_height and min(self._latest) >= self._first + by


class Vigil:
    def __init__(self, journal: Journal) -> None:
        self._info, self._heap = journal.info, HeapGauge(journal)
        self._begin(Watch(_SHORTEST_GAP, step_kind=StepKind.OPTIMIZER))

    def _begin(self, watch: Watch) -> None:
        self._tensors, self._host, self._watch = _Level(), _Level(), watch
        core.watch(*watch)

    def sees_growth(self) -> bool:
        """Call it at each pause for a step."""
        now = progress()
        if now.step_kind >= self._watch.step_kind:  # what came so far was set-up
            self._begin(Watch(now.ticks + _SHORTEST_GAP, step_kind=now.step_kind + 1))
            return False
        of_tensors, of_host = _IN_WORKER if self._info.role == "worker" else _IN_CHILD
        grows = self._tensors.keeps_growing(now.tensor_bytes, of_tensors)
        grows |= self._host.keeps_growing(self._heap.check(), of_host)
        self._watch = self._next_watch(now, of_tensors, of_host)
        core.watch(*self._watch)
        return grows

    def _next_watch(self, now: Progress, of_tensors: int, of_host: int) -> Watch:
        """Noise must not bring a pause at every step, so each takes twice the rise of the last."""
        if now.ticks < self._watch.tick:
            return self._watch._replace(
                tensor_rise=max(self._watch.tensor_rise, 2 * now.tensor_rise),
                host_rise=max(self._watch.host_rise, 2 * now.host_rise),
            )
        gap = max(int(now.ticks * _GAP_SHARE), _SHORTEST_GAP)
        return Watch(now.ticks + gap, of_tensors, of_host, self._watch.step_kind)
