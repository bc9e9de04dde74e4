"""Samples the host's blocks for some steps, once scans have seen it grow outside tensors.
All of it runs inside a pause."""

from collections import deque
from typing import NamedTuple

from tensorblame.extension import core
from tensorblame.model.host_windows import HostLine, HostWindow
from tensorblame.model.scan import SCANS_COMPARED, HostUsage
from tensorblame.model.trace import Pool
from tensorblame.record.journal import Journal
from tensorblame.record.scan.host_samples import Reading, gaining_lines, read_samples
from tensorblame.record.scan.pause import progress
from tensorblame.record.torch_api.tools import compiled_graphs, running_tools
from tensorblame.units import KIB, MIB

# A window opens when the heap has risen from each scan of a series to the next, and this much in
# all. Each later one takes a heap that has grown by four times as much since the one before.
_SMALLEST_RISE, _FIRST_GROWTH = 128 * KIB, MIB
_SECOND_GROWTH, _GROWTH_FACTOR, _MOST_WINDOWS = 32 * MIB, 4, 8
# It closes when it has seen enough, after so long, or when it has seen less than opened it in
# several times as many steps.
_ENOUGH_BYTES, _FEWEST_STEPS, _LONGEST_NS, _PATIENCE = 16 * MIB, 4, 120 * 10**9, 4
_MOST_LINES = 64


class _Mark(NamedTuple):
    ticks: int
    time_ns: int
    resident: int
    samples: Reading | None
    tools: set[str]
    compiled_graphs: int


def _mark() -> _Mark:
    now = progress()
    resident = now.host_bytes - (core.live_bytes(Pool.CPU_TENSORS, 0) or 0)
    samples = read_samples()
    return _Mark(now.ticks, now.time_ns, resident, samples, running_tools(), compiled_graphs())


def _resident(usage: HostUsage) -> int:
    return usage.resident - usage.cpu_tensors


def _rise(before: HostUsage, after: HostUsage) -> int:
    if before.allocated is None or after.allocated is None:
        return _resident(after) - _resident(before)
    return after.allocated - before.allocated


class HostWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._windows = journal, journal.info.host_windows
        # The latest of the scans that have each risen above the one before, with their ticks
        self._series: deque[tuple[HostUsage, int]] = deque(maxlen=SCANS_COMPARED)
        self._risen = 0  # over all of those
        self._next_at = self._next_growth = self._patience = 0
        self.is_open = self._has_failed = False
        self._first: _Mark | None = None

    def begin_again(self) -> None:
        """What came so far was set-up."""
        self._close()
        self._windows.clear()
        self._series.clear()
        self._next_at = self._next_growth = 0

    def scanned(self, usage: HostUsage) -> None:
        series, ticks = self._series, progress().ticks
        if series and (rise := _rise(series[-1][0], usage)) >= _SMALLEST_RISE:
            self._risen += rise
        else:
            series.clear()
            self._risen = 0
        series.append((usage, ticks))
        keeps_growing = len(series) == SCANS_COMPARED and self._risen >= _FIRST_GROWTH
        may_open = not (self.is_open or self._has_failed) and len(self._windows) < _MOST_WINDOWS
        if keeps_growing and may_open and usage.resident >= self._next_at:
            first, first_ticks = series[0]
            self._windows.append(HostWindow(_resident(first)))
            self._next_growth = max(self._next_growth * _GROWTH_FACTOR, _SECOND_GROWTH)
            self._next_at = usage.resident + self._next_growth
            self.is_open, self._patience = True, _PATIENCE * (ticks - first_ticks)
            core.start_host_sampling(_LONGEST_NS)

    def check(self) -> None:
        """Call it between steps. A fault costs one warning, and no scan."""
        if self.is_open and not self._journal.guard("finding the host's lines", self._read):
            self._has_failed = True
            self._close()

    def _read(self) -> None:
        """By the first reading a step has passed, so the temporaries are in the sample."""
        now, first, window = _mark(), self._first, self._windows[-1]
        if not first:
            self._first = now
            return
        gain, steps = self._keep(window, first, now), now.ticks - first.ticks
        has_enough = gain >= _ENOUGH_BYTES and steps >= _FEWEST_STEPS
        if has_enough or not now.samples or (gain < _FIRST_GROWTH and steps > self._patience):
            self._close()

    def _keep(self, window: HostWindow, first: _Mark, now: _Mark) -> int:
        """Returns the sampled gain. Where there is no sample, the tools are still evidence."""
        lines: list[HostLine] = []
        gain = 0
        if first.samples and now.samples:
            lines, gain = gaining_lines(first.samples, now.samples)
        if gain < window.sampled_gain / 2:  # the sample has ended, or the memory was given back
            return gain
        window.start_ns, window.end_ns = first.time_ns, now.time_ns
        window.steps, window.sampled_gain = now.ticks - first.ticks, gain
        window.resident_gain, window.lines = now.resident - first.resident, lines[:_MOST_LINES]
        window.tools = sorted(first.tools & now.tools)
        window.compiled_graphs = now.compiled_graphs - first.compiled_graphs
        for line in window.lines:
            self._journal.add_source(line.file)
        self._journal.save()
        return gain

    def _close(self) -> None:
        self.is_open, self._first = False, None
        core.stop_host_sampling()
