"""The bytes in use on the host's heap. They show growth that fits in memory which the process had
freed, and so does not raise its size. All of it runs inside a pause."""

import sys
import time

from tensorblame.extension import core
from tensorblame.model.limits import Limit
from tensorblame.model.scan import HostUsage
from tensorblame.model.trace import Pool
from tensorblame.record.journal import Journal
from tensorblame.record.scan.pause import Progress
from tensorblame.record.scan.unseen import HOST_UNIT

# A reading goes through every free chunk of malloc's, and every pool of Python's. In seconds, the
# most that malloc may take, and what the checks may spend besides their share of the time.
_LONGEST_MALLOC_QUERY, _ALLOWANCE, _TIME_SHARE = 0.04, 0.25, 0.002
_QUICK_READING = 0.002  # seconds; such ones need no account
_WORTH_SAVING = 1.25  # times the rise that the trace has


class HeapGauge:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._asks_malloc = True
        self.is_quick = False  # the latest check read both heaps, in next to no time
        self._usage = HostUsage(malloc_in_use=0)  # at the latest reading
        self._paid_until = time.monotonic() - _ALLOWANCE / _TIME_SHARE
        self._at_scan = self._rise = self._saved_rise = 0

    def malloc_usage(self) -> tuple[int, int] | None:
        """The bytes in use and free, unless malloc does not tell or has been too slow. Only
        glibc's tells the free ones, and the others give 0."""
        began = time.thread_time()
        usage = core.malloc_usage() if self._asks_malloc else None
        self._asks_malloc &= time.thread_time() - began < _LONGEST_MALLOC_QUERY
        if not usage:
            self._journal.add_limit(Limit("heap-unread"))
        return usage

    def _read(self) -> bool:
        """Returns whether malloc's part is new too."""
        self._usage.python_blocks = sys.getallocatedblocks()
        if heap := self.malloc_usage():
            self._usage.malloc_in_use = heap[0]
            self._usage.cpu_tensors = core.live_bytes(Pool.CPU_TENSORS, 0) or 0
        return bool(heap)

    def check(self) -> int:
        """Besides tensors. If it cannot afford a reading, it gives the last."""
        began = time.thread_time()
        is_known = time.monotonic() >= self._paid_until and self._read()
        spent = time.thread_time() - began
        self._paid_until += spent / _TIME_SHARE
        self.is_quick = is_known and spent < _QUICK_READING
        in_use = self._usage.allocated or 0
        self._rise = max(self._rise, in_use - self._at_scan) if self._at_scan else 0
        self._journal.info.heap_rise = self._rise if is_known else None
        if self._rise >= max(self._saved_rise * _WORTH_SAVING, HOST_UNIT):  # it may be killed
            self._saved_rise = self._rise
            self._journal.save()
        return in_use

    def checked(self, now: Progress) -> Progress:
        """The same, as part of that progress."""
        in_use, cpu_tensors = self.check(), core.live_bytes(Pool.CPU_TENSORS, 0) or 0
        swing = 0 if self._journal.info.heap_rise is None else core.cpu_swing()
        return now._replace(heap_bytes=in_use, cpu_tensors=cpu_tensors, swing=swing)

    def scanned(self) -> int:
        """Call it after a scan in a step. The rise is counted from what it returns."""
        self._read()
        self._at_scan, self._rise, self._saved_rise = self._usage.allocated or 0, 0, 0
        self._journal.info.heap_rise = None
        return self._at_scan
