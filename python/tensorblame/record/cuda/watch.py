"""Attaches to CUDA when the program starts it, and checks the recording against its counters."""

import functools
from collections.abc import Callable

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.model.block_map import bytes_in
from tensorblame.model.limits import Limit, LimitCode
from tensorblame.model.run_info import DeviceUsage
from tensorblame.model.trace import Pool
from tensorblame.record.cuda.cupti import Subscription
from tensorblame.record.cuda.device_usage import MOST_BLOCKS_TO_LIST, can_list_blocks, read_usage
from tensorblame.record.detail import Detail
from tensorblame.record.failure import may_hide_refusal
from tensorblame.record.journal import Journal
from tensorblame.record.torch_api import gpu as torch_gpu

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

    def __init__(self, journal: Journal, detail: Detail, on_start: Callable[[], object]) -> None:
        self._journal, self._info, self._on_start = journal, journal.info, on_start
        self._cupti = Subscription(journal, detail)
        self._is_attached, self._started_late = False, torch_gpu.cuda_is_initialised()
        self._gaps: dict[tuple[str, Pool], int] = {}
        self._segment_lumps: dict[int, int] = {}  # bytes by device
        _waiting[:] = [lambda: journal.guard("recording CUDA", self._attach)]
        if self._started_late:
            _notify()
        elif not torch_gpu.has_lost_cuda_by_fork():
            _queue_once()

    def close(self) -> None:
        _waiting.clear()
        self._cupti.close()

    def measure(self, *, after_refusal: bool = False) -> None:
        if not (self._is_attached and torch_gpu.cuda_is_initialised()):
            return
        if after_refusal:
            self._measure_at_refusal()
            return
        self._cupti.note_records()
        usage = read_usage(self._cupti, after_refusal=False)
        self._keep_fullest_maps(usage)
        self._info.usage = usage
        if not torch_gpu.cuda_allocator_is_native():  # no other keeps such counts
            return
        for index, (device, counts) in enumerate(usage.items()):
            self._compare(device, index, Pool.CUDA_TENSORS, counts.allocated)
            if self._cupti.has_callbacks:
                self._fit_segment_lump(index, counts.reserved)
                self._compare(device, index, Pool.SEGMENTS, counts.reserved)

    def _measure_at_refusal(self) -> None:
        failure, index = self._info.failure, core.standing_refusal()
        if failure and index is not None and self._is_about_refusal(failure.message):
            failure.refused_on = f"cuda:{index}"
            if failure.refused_on in self._info.usage_at_refusal:  # from before it unwound
                return
        self._note_refusal(read_usage(self._cupti, after_refusal=True))

    @staticmethod
    def _is_about_refusal(message: str) -> bool:
        """Whether an error that does not name the refusal may still come from it.

        The caching allocator's own error names it, unless cuDNN has swallowed that.
        """
        caches = torch_gpu.cuda_allocator_is_native() and not core.allocator_hides_tensors()
        return may_hide_refusal(message) or not caches

    def _keep_fullest_maps(self, usage: dict[str, DeviceUsage]) -> None:
        """Keep each device's block map with the most live bytes. At exit most has been freed."""
        for name, before in self._info.usage.items():
            if bytes_in(before.segments, "live") > bytes_in(usage[name].segments, "live"):
                usage[name].segments = before.segments
                usage[name].merged_sites = before.merged_sites

    def _note_refusal(self, usage: dict[str, DeviceUsage]) -> None:
        """Keep each device's usage at its own last refusal, though others refuse after it."""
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
            code: LimitCode = "segments-disagree" if pool is Pool.SEGMENTS else "tensors-disagree"
            self._journal.add_limit(Limit(code, device, expected, expected - gap))
        self._gaps[device, pool] = gap

    def _attach(self) -> None:
        self._on_start()
        for index, properties in enumerate(torch_gpu.cuda_properties()):
            self._info.capacities[f"cuda:{index}"] = properties.total_memory
        self._is_attached = True
        self._journal.guard("following PyTorch's CUDA allocator", self._hook_allocator)
        self._cupti.start()
        self._adopt()
        self._journal.save()

    def _hook_allocator(self) -> None:
        name = torch_gpu.cuda_allocator()
        is_hooked = core.hook_cuda_allocator(name == "pluggable")
        if name not in ("native", "cudaMallocAsync", "pluggable"):
            raise TensorblameError("it is of an unknown kind, so tensors may be missed")
        # ROCm's is in another library, and while it caches it reports its blocks.
        if not is_hooked and (torch_gpu.cuda_major() or not torch_gpu.cuda_caches_blocks()):
            raise TensorblameError("it cannot be hooked, so tensors may be missed")

    def _adopt(self) -> None:
        if self._started_late and not torch_gpu.cuda_caches_blocks():
            self._journal.add_limit(Limit("earlier-blocks-unlisted"))
        if not can_list_blocks():
            self._adopt_as_lumps()
            return
        for segment in torch_gpu.cuda_segments():
            device = segment["device"]
            if self._cupti.has_callbacks:
                core.adopt_segment(device, segment["address"], segment["total_size"])
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    core.adopt(Pool.CUDA_TENSORS, device, block["address"], block["size"])

    def _adopt_as_lumps(self) -> None:
        for index in range(len(torch_gpu.cuda_properties())):
            counters = torch_gpu.cuda_counters(index)
            since = core.live_bytes(Pool.CUDA_TENSORS, index) or 0  # by other threads
            core.set_lump(Pool.CUDA_TENSORS, index, max(counters.allocated - since, 0))
            if self._cupti.has_callbacks:
                self._segment_lumps[index] = 0
                self._fit_segment_lump(index, counters.reserved)
        self._journal.add_limit(Limit("earlier-blocks-lumped", amount=MOST_BLOCKS_TO_LIST))

    def _fit_segment_lump(self, index: int, reserved: int) -> None:
        """Set the unlisted segments to what `reserved` leaves, as a driver's free has no size."""
        if index in self._segment_lumps:
            listed = (core.live_bytes(Pool.SEGMENTS, index) or 0) - self._segment_lumps[index]
            self._segment_lumps[index] = max(reserved - listed, 0)
            core.set_lump(Pool.SEGMENTS, index, self._segment_lumps[index])
