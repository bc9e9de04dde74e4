"""Takes scans and keeps them in the trace. All of it runs inside a pause."""

from collections import Counter
from collections.abc import Callable

from tensorblame.extension import core
from tensorblame.live.heap import walk_heap
from tensorblame.live.hidden import Census, take_census
from tensorblame.live.host import read_workers
from tensorblame.live.pause import Reason
from tensorblame.live.progress import Progress, progress
from tensorblame.live.schedule import Schedule
from tensorblame.trace import notes
from tensorblame.trace.model import Pool
from tensorblame.trace.scan import Group, HostUsage, Moment, Scan

_KEPT_FIRST, _KEPT_LATEST, _KEPT_REFUSALS = 4, 12, 3


def _packed_scan(
    groups: list[Group], now: Progress, moment: Moment, reasons: Reason, host: HostUsage
) -> bytes:
    unheld = Counter(dict(core.live_sites()))
    for group in groups:
        for share in group.shares:
            unheld[share.site] -= share.bytes
    in_autocast = Reason.IN_AUTOCAST in reasons
    scan = Scan(groups, now.steps, now.time_ns, moment, in_autocast, [*(+unheld).items()], host)
    return notes.pack(scan)


class Scanner:
    def __init__(self, inspect_models: Callable[[Census], object]) -> None:
        self._inspect_models = inspect_models
        self._schedule = Schedule()
        self._count = self._refusals = self._nodes = 0
        # What scans have added to the process, which must not pass for the program's growth.
        self._own_resident = self._own_in_use = self._own_free = 0
        core.watch(*self._schedule.watch)

    def scan_if_due(self, reasons: Reason) -> bool:
        before = progress()
        restarted = self._schedule.begin_again_if_better(before)
        due = not restarted and self._schedule.is_due(before)
        if due:
            unseen_growth = self.scan("step", reasons)
            self._schedule.scanned(before, progress(), unseen_growth=unseen_growth)
        elif not restarted:
            self._schedule.postpone(before)
        core.watch(*self._schedule.watch)
        return due

    def scan_at_refusal(self, reasons: Reason) -> bool:
        """The program may well catch the error, and many more after it."""
        before = progress()
        due = self._schedule.is_due_at_refusal(before)
        if due:
            self.scan("refusal", reasons)
            self._schedule.scanned_at_refusal(before, progress())
        return due

    def scan(self, moment: Moment, reasons: Reason, ending: BaseException | None = None) -> bool:
        """Returns whether memory may be growing where the recorder does not see it."""
        before, heap_before = progress(), core.malloc_usage()
        host = HostUsage(before.host_bytes - self._own_resident, self._own_resident)
        host.cpu_tensors = core.live_bytes(Pool.CPU_TENSORS, 0) or 0
        if heap_before:
            host.malloc_in_use = heap_before[0] - self._own_in_use
            host.malloc_free = heap_before[1] - self._own_free
        host.workers, host.has_forked_workers = read_workers()

        census = take_census()
        self._inspect_models(census)
        groups = walk_heap(census, with_sites=True, ending=ending)
        core.note(self._key(moment), _packed_scan(groups, before, moment, reasons, host))
        nodes_before, self._nodes = self._nodes, sum(group.autograd_nodes for group in groups)
        del groups  # before the heap is measured again

        self._own_resident += progress().host_bytes - before.host_bytes
        if heap_before and (heap_after := core.malloc_usage()):
            self._own_in_use += heap_after[0] - heap_before[0]
            self._own_free += heap_after[1] - heap_before[1]
        return bool(host.workers) or self._nodes > nodes_before

    def _key(self, moment: Moment) -> str:
        if moment == "exit":
            return notes.SCAN_PREFIX + moment
        if moment == "refusal":  # several devices may each refuse on the way to one error
            self._refusals += 1
            return f"{notes.SCAN_PREFIX}{moment} {self._refusals % _KEPT_REFUSALS}"
        slot, self._count = self._count, self._count + 1
        if slot >= _KEPT_FIRST:
            slot = _KEPT_FIRST + (slot - _KEPT_FIRST) % _KEPT_LATEST
        return f"{notes.SCAN_PREFIX}{slot}"
