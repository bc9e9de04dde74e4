"""Takes scans and keeps them in the trace. All of it runs inside a pause."""

import sys
from time import thread_time_ns

from tensorblame.extension import core
from tensorblame.model import run_info as notes
from tensorblame.model.limits import Limit
from tensorblame.model.scan import HostUsage, Moment, Scan
from tensorblame.model.trace import Pool
from tensorblame.record.journal import Journal
from tensorblame.record.scan.budget import AT_END, IN_STEP, Budget, full_budget
from tensorblame.record.scan.effort import Effort, Level
from tensorblame.record.scan.heap import PATIENCE, walk_heap
from tensorblame.record.scan.heap_gauge import HeapGauge
from tensorblame.record.scan.host_watch import HostWatch
from tensorblame.record.scan.models import ModelWatch
from tensorblame.record.scan.pause import Progress, Reason, progress
from tensorblame.record.scan.schedule import Schedule
from tensorblame.record.scan.spelling import key_filter
from tensorblame.record.scan.worker_watch import WorkerWatch
from tensorblame.record.system import host
from tensorblame.record.torch_api.operations import BusyError

_KEPT_FIRST, _KEPT_LATEST, _KEPT_REFUSALS = 4, 12, 3


class Scanner:
    def __init__(self, journal: Journal, models: ModelWatch, *, is_thorough: bool) -> None:
        self._journal, self._models = journal, models
        self._workers, self._effort = WorkerWatch(), Effort(is_thorough=is_thorough)
        self._schedule = Schedule(self._workers.have_grown)
        self._keys, self._host, self._heap = key_filter(), HostWatch(journal), HeapGauge(journal)
        self._count = self._refusals = self._nodes = 0
        self._half_full_at = 0  # the resident size that would leave as much free, by the last scan
        # What scans have added to the process, which must not pass for the program's growth.
        self._own_resident = self._own_in_use = self._own_free = 0
        self.set_watch()

    def set_watch(self) -> None:
        core.watch(*self._schedule.watch)

    def budget(self, time: int) -> Budget:
        return self._effort.budget(time)

    def _is_building(self, now: Progress) -> bool:
        """A loop that runs no model is taken to build a data set, until the host fills up."""
        is_bare_loop = self._schedule.has_only_loops and not self._models.has_run_model
        return is_bare_loop and now.host_bytes < self._half_full_at

    def scan_if_due(self, reasons: Reason) -> bool:
        self._host.check()
        began_ns = thread_time_ns()
        before, schedule = self._heap.checked(progress()), self._schedule
        due = False
        if schedule.begin_again_if_better(before):
            self._effort.forget_growth()
            self._host.begin_again()
        elif schedule.is_due(
            before, dict(core.live_sites()), is_building=self._is_building(before)
        ):
            due = True
            grows = self.scan("step", reasons, self.budget(IN_STEP), schedule.patience)
            if grows is None:
                schedule.blocked(before)
            else:
                after = progress()._replace(heap_bytes=self._heap.scanned())
                schedule.scanned(
                    before, after, may_grow_unrecorded=grows, has_workers=self._workers.has_any
                )
        else:
            check_ns = thread_time_ns() - began_ns
            may_idle = self._heap.is_quick and not self._host.is_open
            schedule.postpone(before, check_ns, may_idle=may_idle)
        core.watch(*schedule.watch)
        return due

    def scan_at_refusal(self, reasons: Reason) -> bool:
        """The program may well catch the error, and many more after it."""
        before = progress()
        due = self._schedule.is_due_at_refusal(before)
        if due:
            self.scan("refusal", reasons, self.budget(IN_STEP), PATIENCE)
            self._schedule.scanned_at_refusal(before, progress())
        return due

    def scan_for_report(
        self, moment: Moment, reasons: Reason, ending: BaseException | None
    ) -> None:
        budget = full_budget() if self._journal.info.failure else self.budget(AT_END)
        self.scan(moment, reasons, budget, PATIENCE, ending)

    def scan(
        self,
        moment: Moment,
        reasons: Reason,
        budget: Budget,
        patience: float,
        ending: BaseException | None = None,
    ) -> bool | None:
        """Returns whether memory may be growing where the recorder does not see it, or None if
        the scan had to be left out."""
        before, heap_before = progress(), self._heap.malloc_usage()
        usage = self._host_usage(before.host_bytes, heap_before)
        self._half_full_at = (before.host_bytes + (usage.available or 0)) // 2
        scan = Scan(
            [], before.steps, before.time_ns, moment, Reason.IN_AUTOCAST in reasons, [], usage
        )
        try:
            self._fill(scan, budget, patience, ending)
        except BusyError as reason:
            self._journal.add_limit(Limit("scan-busy", detail=str(reason)))
            return None
        core.note(self._key(moment), notes.pack(scan))
        nodes_before, self._nodes = self._nodes, sum(group.autograd_nodes for group in scan.groups)
        del scan  # before the heap is measured again

        self._own_resident += progress().host_bytes - before.host_bytes
        if heap_before and (heap_after := self._heap.malloc_usage()):
            self._own_in_use += heap_after[0] - heap_before[0]
            self._own_free += heap_after[1] - heap_before[1]
        if Reason.STEP in reasons and moment == "step":
            self._host.scanned(usage)
        return self._workers.scanned(usage.workers) or self._nodes > nodes_before

    def _fill(
        self, scan: Scan, budget: Budget, patience: float, ending: BaseException | None
    ) -> None:
        effort, inspect = self._effort, self._models.inspect
        was_dense, quick = effort.level is Level.DENSE, effort.tries_quick(scan.moment, budget)
        walk = walk_heap(budget, patience, tries_quick=quick, ending=ending, inspect=inspect)
        if larger := effort.review(scan, walk, budget, is_building=self._is_building(progress())):
            budget = larger
            walk = walk_heap(budget, PATIENCE, ending=ending)
        if effort.level is Level.DENSE and not was_dense:
            self._schedule.allow_new_series(progress())
        scan.groups = self._keys.apply(walk.groups)
        scan.unheld, scan.missed = [*walk.unheld.items()], [*walk.missed.items()]
        scan.estimated_bytes = walk.estimated_bytes
        if not walk.is_whole:
            scan.is_partial, scan.is_sparse = True, walk.is_sparse
            scan.is_cut_short = walk.is_cut_short or not walk.has_read_all
            scan.was_short_of_memory = budget.is_short_of_memory

    def _host_usage(self, resident: int, heap: tuple[int, int] | None) -> HostUsage:
        usage = HostUsage(resident - self._own_resident, self._own_resident)
        usage.cpu_tensors = core.live_bytes(Pool.CPU_TENSORS, 0) or 0
        usage.python_blocks = sys.getallocatedblocks()
        usage.available = host.available_bytes()
        if heap:
            usage.malloc_in_use = heap[0] - self._own_in_use
            usage.malloc_free = heap[1] - self._own_free if heap[1] else None
        usage.workers, usage.has_forked_workers, left_out = host.read_workers()
        if left_out:
            self._journal.add_limit(Limit("workers-left-out", amount=left_out))
        return usage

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
