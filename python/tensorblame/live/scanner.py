"""Takes scans and keeps them in the trace. All of it runs inside a pause."""

from tensorblame.extension import core
from tensorblame.live.heap import walk_heap
from tensorblame.live.host import workers_private_bytes
from tensorblame.live.progress import progress
from tensorblame.live.schedule import Schedule
from tensorblame.trace import notes
from tensorblame.trace.scan import HostUsage, Scan

_KEPT_FIRST, _KEPT_LATEST = 4, 12


class Scanner:
    def __init__(self) -> None:
        self._schedule = Schedule()
        self._count = 0
        # What scans have added to the process, which must not pass for the program's growth.
        self._own_resident = self._own_in_use = self._own_free = 0
        core.watch(*self._schedule.watch)

    def scan_if_due(self, in_autocast: bool) -> bool:
        before = progress()
        due = self._schedule.is_due(before)
        if due:
            has_workers = self.scan(in_autocast, at_exit=False)
            self._schedule.scanned(before, progress(), has_workers=has_workers)
        else:
            self._schedule.postpone(before)
        core.watch(*self._schedule.watch)
        return due

    def scan(self, in_autocast: bool, *, at_exit: bool) -> bool:
        """Returns whether the program has worker processes."""
        before, heap_before = progress(), core.malloc_usage()
        host = HostUsage(before.host_bytes - self._own_resident, self._own_resident)
        host.cpu_tensors = core.live_bytes(-1) or 0
        if heap_before:
            host.malloc_in_use = heap_before[0] - self._own_in_use
            host.malloc_free = heap_before[1] - self._own_free
        host.workers = workers_private_bytes()

        scan = Scan(
            walk_heap(with_sites=True), before.steps, before.time_ns, at_exit, in_autocast, host
        )
        core.note(self._next_key(), notes.pack(scan))
        del scan

        self._own_resident += progress().host_bytes - before.host_bytes
        if heap_before and (heap_after := core.malloc_usage()):
            self._own_in_use += heap_after[0] - heap_before[0]
            self._own_free += heap_after[1] - heap_before[1]
        return bool(host.workers)

    def _next_key(self) -> str:
        slot, self._count = self._count, self._count + 1
        if slot >= _KEPT_FIRST:
            slot = _KEPT_FIRST + (slot - _KEPT_FIRST) % _KEPT_LATEST
        return f"{notes.SCAN_PREFIX}{slot}"
