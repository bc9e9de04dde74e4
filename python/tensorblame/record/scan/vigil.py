"""Puts off the scans of a child process until its memory keeps growing. It runs inside a pause.

A scan takes a fork's shared pages away from it, and workers may be started at every epoch.
"""

from tensorblame.extension import core
from tensorblame.model.trace import StepKind
from tensorblame.record.journal import Journal
from tensorblame.record.scan.heap_gauge import HeapGauge
from tensorblame.record.scan.pause import Progress, progress
from tensorblame.record.scan.schedule import Watch
from tensorblame.units import KIB, MIB

# The growth of tensors and of the rest of the heap that ends the vigil, if it is steady. Batches
# make a worker's memory swing, so there any other growth must be larger.
_TENSOR_RISE, _HOST_RISE, _RISE_IN_WORKER = 256 * KIB, MIB, 4 * MIB
_STREAK, _LATEST = 4, 3  # readings
_FIRST_GAP, _GAP_SHARE = 2, 1 / 8


class _Level:
    """One amount. It grows steadily if its last readings were each higher than all before."""

    def __init__(self, least: int) -> None:
        self._least, self._readings = least, list[int]()
        self._highest = self._streak = 0

    @property
    def rise(self) -> int:
        return self._readings[-1] - self._readings[0]

    def keeps_growing(self, amount: int, *, swings: bool) -> bool:
        readings = self._readings
        self._streak = (
            self._streak + 1 if readings and amount > self._highest + self._least // 64 else 0
        )
        self._highest = max(self._highest, amount)
        readings.append(amount)
        if self._streak >= _STREAK:
            return self.rise >= self._least
        earlier = max(readings[: max(len(readings) // 2, _LATEST)])
        least = _RISE_IN_WORKER if swings else self._least
        return self._streak > 0 and min(readings[-_LATEST:]) >= earlier + least


class Vigil:
    def __init__(self, journal: Journal) -> None:
        self._info, self._heap = journal.info, HeapGauge(journal)
        self._begin(Watch(_FIRST_GAP, step_kind=StepKind.OPTIMIZER))

    def _begin(self, watch: Watch) -> None:
        self._tensors, self._host, self._watch = _Level(_TENSOR_RISE), _Level(_HOST_RISE), watch
        core.watch(*watch)

    def sees_growth(self) -> bool:
        """Call it at each pause for a step."""
        now = progress()
        if now.step_kind >= self._watch.step_kind:  # what came so far was set-up
            self._begin(Watch(now.ticks + 1, step_kind=now.step_kind + 1))
            return False
        swings = self._info.role == "worker"
        grows = self._tensors.keeps_growing(now.tensor_bytes, swings=swings)
        if self._host.keeps_growing(self._heap.check(), swings=swings):
            grows, self._info.rise_before_scans = True, self._host.rise
        self._watch = self._next_watch(now)
        core.watch(*self._watch)
        return grows

    def _next_watch(self, now: Progress) -> Watch:
        """Noise must not bring a pause at every step, so each takes twice the rise of the last."""
        if now.ticks < self._watch.tick:
            return self._watch._replace(
                tensor_rise=max(self._watch.tensor_rise, 2 * now.tensor_rise),
                host_rise=max(self._watch.host_rise, 2 * now.host_rise),
            )
        gap = max(int(now.ticks * _GAP_SHARE), 1)
        return Watch(now.ticks + gap, _RISE_IN_WORKER, _RISE_IN_WORKER, self._watch.step_kind)
