"""The part of a recording that needs torch. Importing this module imports torch."""

from collections.abc import Callable

from tensorblame.extension import core
from tensorblame.live import cuda, host, torch_api
from tensorblame.live.heap import adopt_cpu_tensors
from tensorblame.live.journal import Journal
from tensorblame.live.scanner import Scanner


class Attachment:
    def __init__(self, journal: Journal, *, has_earlier_tensors: bool) -> None:
        torch_api.install_hooks()
        self._journal = journal
        self._counters = cuda.CounterCheck(devices=0)
        self._scanner = Scanner()
        self._scans_failed = False
        journal.info.torch = torch_api.version()
        journal.info.capacities["cpu"] = host.memory_limit()
        if not torch_api.can_read_saved_tensors():
            journal.limit(
                "saved tensors",
                f"PyTorch {torch_api.version()} gives no safe way to read a graph's saved tensors, "
                "so their holders are unknown.",
            )
        if has_earlier_tensors:
            core.call_paused(lambda _: self._guard(adopt_cpu_tensors))
        cuda.when_cuda_starts(lambda: journal.guard("recording CUDA", self._join_cuda))
        core.on_pause(lambda in_autocast: self._guard(lambda: self._on_step(in_autocast)))
        self._stop_counting = torch_api.count_optimizer_steps()

    def scan_now(self, *, at_exit: bool) -> None:
        def scan(in_autocast: bool) -> None:
            self._scanner.scan(in_autocast, at_exit=at_exit)
            self._after_scan()

        if not core.call_paused(lambda in_autocast: self._guard(lambda: scan(in_autocast))):
            self._journal.limit(
                "last scan", "The last heap scan was left out: a backward pass ran."
            )

    def detach(self, error: BaseException | None) -> None:
        self._journal.info.out_of_memory = error is not None and torch_api.is_out_of_memory(error)
        self._stop_counting()
        cuda.when_cuda_starts(None)

    def _guard(self, action: Callable[[], None]) -> None:
        if not self._scans_failed and not self._journal.guard("scanning the heap", action):
            self._scans_failed = True
            core.watch(2**64 - 1, 0, 0)

    def _on_step(self, in_autocast: bool) -> None:
        if self._scanner.scan_if_due(in_autocast):
            self._after_scan()

    def _after_scan(self) -> None:
        for device, message in self._counters.mismatches().items():
            self._journal.limit(f"counters of {device}", message)
        self._journal.save()

    def _join_cuda(self) -> None:
        capacities = torch_api.cuda_capacities()
        for device, capacity in enumerate(capacities):
            self._journal.info.capacities[f"cuda:{device}"] = capacity
        self._counters = cuda.CounterCheck(len(capacities))
        cuda.adopt_blocks()
        if limit := cuda.start_cupti():
            self._journal.limit("cupti", limit)
        self._journal.save()
