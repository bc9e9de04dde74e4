"""The part of a recording that needs torch. Importing this module imports torch."""

import contextlib
from collections.abc import Callable

from tensorblame.extension import core
from tensorblame.model.limits import Limit
from tensorblame.model.run_info import Failure
from tensorblame.model.scan import Moment
from tensorblame.record.cuda.watch import CudaWatch
from tensorblame.record.detail import Detail
from tensorblame.record.journal import Journal
from tensorblame.record.model_call import CallReader
from tensorblame.record.scan.budget import AT_END, IN_STEP
from tensorblame.record.scan.heap import adopt_cpu_tensors
from tensorblame.record.scan.models import ModelWatch
from tensorblame.record.scan.needs import measure_needs
from tensorblame.record.scan.pause import Reason
from tensorblame.record.scan.scanner import Scanner
from tensorblame.record.scan.schedule import NEVER
from tensorblame.record.system import host
from tensorblame.record.system.driver import driver_problems
from tensorblame.record.torch_api import gpu as torch_gpu
from tensorblame.record.torch_api import hooks as torch_hooks
from tensorblame.record.torch_api.operations import BusyError
from tensorblame.record.torch_api.support import torch_version
from tensorblame.redact.messages import redact_message


class Attachment:
    """Making one hooks PyTorch, and answers the core's pauses until detach()."""

    def __init__(
        self,
        journal: Journal,
        detail: Detail,
        *,
        has_earlier_tensors: bool,
        sleeps_through: Callable[[Reason], bool],
        on_cuda: Callable[[], object],
    ) -> None:
        """`sleeps_through` has the first word at each pause."""
        torch_hooks.install_hooks()
        self._journal, self._sleeps_through = journal, sleeps_through
        self._models, self._calls = ModelWatch(journal), CallReader(journal)
        is_thorough = detail.is_thorough or detail.is_full
        self._scanner = Scanner(journal, self._models, is_thorough=is_thorough)
        self._failed: set[str] = set()  # activities, which are not tried again
        journal.info.torch = torch_version()
        journal.info.capacities["cpu"] = host.memory_limit()
        if has_earlier_tensors and not core.call_paused(lambda _: self._scan(self._adopt)):
            journal.add_limit(Limit("earlier-cpu-tensors"))
        self._cuda = CudaWatch(journal, detail, on_cuda)
        core.on_pause(self._on_pause)
        self._stop_counting = torch_hooks.after_optimizer_steps(core.optimizer_step)

    def scan_now(self, moment: Moment, ending: BaseException | None = None) -> None:
        if not core.call_paused(lambda bits: self._scan_as_asked(moment, Reason(bits), ending)):
            self._journal.add_limit(Limit("scan-in-backward"))

    def resume_scans(self) -> None:
        self._scanner.set_watch()

    def note_failure(self, message: str) -> None:
        info = self._journal.info
        failure = info.failure = Failure(
            redact_message(message), [], host.available_bytes(), host.limited_address_space()
        )
        if info.needs is None:
            core.call_paused(lambda _: self._note_needs())
        # A call that fails in its first operation has its inputs read only after the pause.
        info.call_at_refusal = info.call_at_refusal or self._calls.at_refusal()
        if not torch_gpu.cuda_is_initialised():
            return
        if not info.usage_at_refusal or "Tried to allocate" not in message:
            self._try("reading device memory", lambda: self._cuda.measure(after_refusal=True))
        self._try("checking the driver", lambda: failure.driver_problems.extend(driver_problems()))

    def detach(self) -> None:
        self._stop_counting()
        self._cuda.close()

    def _try(self, activity: str, action: Callable[[], object]) -> bool:
        """Run `action`, unless that activity has failed before. Return False if it has by now."""
        if activity not in self._failed and not self._journal.guard(activity, action):
            self._failed.add(activity)
        return activity not in self._failed

    def _scan(self, action: Callable[[], object]) -> None:
        if not self._try("scanning the heap", action):
            core.watch(*NEVER)

    def _scan_as_asked(self, moment: Moment, reasons: Reason, ending: BaseException | None) -> None:
        self._scan(lambda: self._scanner.scan_for_report(moment, reasons, ending))
        self._update_notes(after_refusal=False)

    def _adopt(self) -> None:
        with contextlib.suppress(BusyError):
            if adopt_cpu_tensors(self._scanner.budget(IN_STEP)):
                return
        self._journal.add_limit(Limit("earlier-cpu-tensors"))

    def _note_needs(self) -> None:
        def measure() -> None:
            with contextlib.suppress(BusyError):
                self._journal.info.needs = measure_needs(self._scanner.budget(AT_END))

        self._try("measuring the models", measure)

    def _update_notes(self, *, after_refusal: bool) -> None:
        self._try("reading source files", self._journal.add_users_modules)
        if not after_refusal:
            self._try("reading device memory", self._cuda.measure)
        self._journal.save()

    def _on_pause(self, bits: int) -> None:
        reasons = Reason(bits)
        if Reason.STEP in reasons and Reason.REFUSAL not in reasons and core.take_scan_request():
            self._scan_as_asked("step", reasons, None)
            return
        try:
            if self._sleeps_through(reasons):
                return
        except Exception as error:
            self._journal.give_up("watching a child's memory", error)
            core.watch(*NEVER)
            return
        if Reason.REFUSAL in reasons:
            self._try("reading device memory", lambda: self._cuda.measure(after_refusal=True))
            self._scan(lambda: self._on_refusal(reasons))
        elif Reason.STEP in reasons:
            self._scan(lambda: self._on_step(reasons))
        else:
            self._models.inspect()
            self._journal.save()

    def _on_refusal(self, reasons: Reason) -> None:
        self._journal.info.needs = None  # those of an earlier refusal may be another model's
        self._journal.info.call_at_refusal = self._calls.at_refusal()
        if self._scanner.scan_at_refusal(reasons):
            self._note_needs()  # not later: Lightning moves the model away as the error unwinds
            self._update_notes(after_refusal=True)

    def _on_step(self, reasons: Reason) -> None:
        if self._scanner.scan_if_due(reasons):
            self._update_notes(after_refusal=False)
