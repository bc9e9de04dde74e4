"""Joins CUDA when the program starts it, and checks the recording against PyTorch's counters."""

import functools
from collections.abc import Callable

from tensorblame.errors import say
from tensorblame.extension import core
from tensorblame.live.device_usage import read_usage
from tensorblame.live.driver_detail import DriverDetail
from tensorblame.live.journal import Journal
from tensorblame.live.torch_api import gpu as torch_gpu
from tensorblame.trace.block_map import bytes_in
from tensorblame.trace.model import Pool
from tensorblame.trace.notes import DeviceUsage
from tensorblame.units import size

_LEFT_TO_PROFILER = "are not recorded once torch.profiler has started. The profiler loses nothing."

_waiting: list[Callable[[], object]] = []


def _notify() -> None:
    while _waiting:
        _waiting.pop()()


@functools.cache
def _queue_once() -> None:
    """PyTorch's queue cannot be left again, so all recordings share one place in it."""
    torch_gpu.when_cuda_is_initialised(_notify)


class CudaWatch:
    """Waits for the program to start CUDA, since starting it here would change the program."""

    def __init__(self, journal: Journal, detail: DriverDetail) -> None:
        self._journal, self._info = journal, journal.info
        self._kernels = detail.kernels
        self._has_joined = self._is_subscribed = False
        self._profiler_ran = torch_gpu.profiler_is_running()
        self._gaps: dict[tuple[str, Pool], int] = {}
        self._restore_profiler = torch_gpu.before_profiler_starts(
            lambda: journal.guard("making way for torch.profiler", self._make_way)
        )
        _waiting[:] = [lambda: journal.guard("recording CUDA", self._join)]
        if torch_gpu.cuda_is_initialised():
            _notify()
        else:
            _queue_once()

    def close(self) -> None:
        _waiting.clear()
        self._restore_profiler()
        if self._is_subscribed:
            core.stop_cupti(False)
            self._note_activity()

    def measure(self, *, after_refusal: bool = False) -> None:
        if not (self._has_joined and torch_gpu.cuda_is_initialised()):
            return
        if self._is_subscribed and not after_refusal:
            self._note_activity()
        usage = read_usage(with_driver=self._is_subscribed, after_refusal=after_refusal)
        if after_refusal:
            self._note_refusal(usage)
            return
        self._keep_fullest_maps(usage)
        self._info.usage = usage
        for index, (device, counts) in enumerate(usage.items()):
            self._compare(device, index, Pool.CUDA_TENSORS, counts.allocated)
            if self._is_subscribed and torch_gpu.cuda_caches_blocks():
                self._compare(device, index, Pool.SEGMENTS, counts.reserved)

    def _keep_fullest_maps(self, usage: dict[str, DeviceUsage]) -> None:
        """The last scan comes at exit, when most has been freed and its map shows nothing."""
        for name, before in self._info.usage.items():
            if bytes_in(before.segments, "live") > bytes_in(usage[name].segments, "live"):
                usage[name].segments = before.segments

    def _note_refusal(self, usage: dict[str, DeviceUsage]) -> None:
        """A device keeps its own moment of failure, though others fail as that error unwinds."""
        before = self._info.usage_at_refusal
        failed = {name for name in before if usage[name].refusals > before[name].refusals}
        for name, now in usage.items():
            if name in failed or not (failed and name in before and before[name].refusals):
                before[name] = now

    def _compare(self, device: str, index: int, pool: Pool, expected: int) -> None:
        recorded = core.live_bytes(pool, index)
        gap = 0 if recorded is None else expected - recorded
        # One difference may be another thread's allocation between the two readings.
        if gap and self._gaps.get((device, pool)):
            what = "allocated" if pool is Pool.CUDA_TENSORS else "reserved"
            doubtful = "tensors" if pool is Pool.CUDA_TENSORS else "memory outside PyTorch"
            self._journal.limit(
                f"{what} on {device}",
                f"PyTorch counts {size(expected)} {what} on {device} and the recording "
                f"{size(expected - gap)}, so the figures for {doubtful} there are not reliable.",
            )
        self._gaps[device, pool] = gap

    def _join(self) -> None:
        for index, properties in enumerate(torch_gpu.cuda_properties()):
            self._info.capacities[f"cuda:{index}"] = properties.total_memory
        self._has_joined = True
        if self._profiler_ran and torch_gpu.profiler_needs_subscription():
            self._journal.limit("cupti", f"{self._driver_events()} {_LEFT_TO_PROFILER}")
        else:
            self._subscribe()
        self._info.misses_driver_events = not self._is_subscribed
        self._adopt()
        self._journal.save()

    def _subscribe(self) -> None:
        major, uncached = torch_gpu.cuda_major(), not torch_gpu.cuda_caches_blocks()
        refusal = "This PyTorch is not built for NVIDIA's CUDA." if major is None else None
        refusal = refusal or core.start_cupti(
            major or 0, self._kernels, uncached, self._profiler_ran
        )
        self._is_subscribed = refusal is None
        self._info.records_kernels = self._is_subscribed and self._kernels
        if refusal:
            self._journal.limit("cupti", f"{self._driver_events()} were not recorded. {refusal}")

    def _driver_events(self) -> str:
        start = "Driver" if torch_gpu.cuda_caches_blocks() else "CUDA tensors, driver"
        return f"{start} allocations and kernel launches"

    def _adopt(self) -> None:
        segments = torch_gpu.cuda_segments()
        for segment in segments:
            device = segment["device"]
            if self._is_subscribed:
                core.adopt(Pool.SEGMENTS, device, segment["address"], segment["total_size"])
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    core.adopt(Pool.CUDA_TENSORS, device, block["address"], block["size"])

    def _make_way(self) -> None:
        """The program asked for the profiler by name, so the profiler gets what it needs."""
        is_first, self._profiler_ran = not self._profiler_ran, True
        if not (is_first and self._is_subscribed):
            return
        keeps_callbacks = not torch_gpu.profiler_needs_subscription()
        core.stop_cupti(keeps_callbacks)
        self._note_activity()
        self._is_subscribed = keeps_callbacks
        self._info.misses_driver_events = not keeps_callbacks
        lost = "GPU times of kernels" if keeps_callbacks else self._driver_events()
        say(f"tensorblame: {lost} {_LEFT_TO_PROFILER}")
        self._journal.limit("cupti", f"{lost} {_LEFT_TO_PROFILER}")
        self._journal.save()

    def _note_activity(self) -> None:
        refusal, _, dropped, unjoined, _, mismatches = core.cupti_totals()
        notes = {
            f"{refusal}": refusal and not self._profiler_ran,
            f"CUPTI dropped {dropped:,} activity records, so GPU times are too low.": dropped,
            f"{unjoined:,} kernels could not be tied to a launch and have no line.": unjoined,
            f"{mismatches:,} of CUPTI's memory records disagree with its callbacks, so memory "
            "outside PyTorch may be miscounted.": mismatches,
        }
        for topic, (message, applies) in enumerate(notes.items()):
            if applies:
                self._journal.limit(f"activity {topic}", message)
