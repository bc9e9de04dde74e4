"""One recording's use of CUPTI: what it asks for, and when it gives way."""

import os
from enum import IntEnum

from tensorblame.errors import say
from tensorblame.extension import core
from tensorblame.model.limits import Limit
from tensorblame.record.detail import Detail
from tensorblame.record.journal import Journal
from tensorblame.record.torch_api import gpu as torch_gpu
from tensorblame.wording.limits import word_limit

_SWITCH = "TENSORBLAME_NO_CUPTI"


class _Records(IntEnum):
    NONE = 0
    IN_WINDOW = 1
    ALL = 2


def why_disabled() -> str | None:
    """Return the reason if the user has turned CUPTI off. It is then neither loaded nor called."""
    return None if os.environ.get(_SWITCH, "") in ("", "0") else f"{_SWITCH} is set."


class Subscription:
    def __init__(self, journal: Journal, detail: Detail) -> None:
        self._journal, self._info, self._detail = journal, journal.info, detail
        self.has_callbacks = False
        self._records = _Records.NONE
        self._profiler_ran = torch_gpu.profiler_is_running()
        self._profiler_has_all = self._profiler_ran and torch_gpu.profiler_needs_subscription()
        self._restore_profiler = torch_gpu.before_profiler_starts(
            lambda needs_all: journal.guard(
                "making way for torch.profiler", lambda: self._make_way(needs_all)
            )
        )

    @property
    def has_records(self) -> bool:
        return self._records is not _Records.NONE

    def start(self) -> None:
        """Call it once CUDA is initialised."""
        self._info.misses_driver_events = True
        if self._profiler_has_all:
            self._journal.add_limit(Limit("cupti-left-to-profiler"))
        elif refusal := why_disabled() or self._subscribe():
            self._journal.add_limit(Limit("no-cupti", detail=refusal))

    def close(self) -> None:
        self._restore_profiler()
        if self.has_callbacks:
            core.stop_cupti(False)
            self.note_records()

    def note_records(self) -> None:
        """Fetches the records that are ready, and says what is wrong with them or missing."""
        if not self.has_records:
            return
        refusal, _, dropped, unjoined, _, mismatches = core.cupti_totals()
        if refusal and not self._profiler_ran:
            self._journal.add_limit(Limit("records-refused", detail=refusal))
        for limit in (
            Limit("records-dropped", amount=dropped),
            Limit("records-unjoined", amount=unjoined),
            Limit("records-disagree", amount=mismatches),
        ):
            if limit.amount:
                self._journal.add_limit(limit)
        if self._records is _Records.IN_WINDOW or self._profiler_ran:
            devices = range(len(torch_gpu.cuda_properties()))
            self._info.timed_launches = {f"cuda:{i}": core.timed_launches(i) for i in devices}

    def _subscribe(self) -> str | None:
        major, detail = torch_gpu.cuda_major(), self._detail
        if major is None:
            return "This PyTorch is not built for NVIDIA's CUDA."
        records = _Records.ALL if detail.is_full else _Records.IN_WINDOW
        if detail.is_silent or self._profiler_ran:
            records = _Records.NONE
        if refusal := core.start_cupti(major, detail.kernels, records):
            return refusal
        self.has_callbacks, self._records = True, records
        self._info.misses_driver_events = False
        self._info.records_kernels = detail.kernels
        self._info.timed_launches = None if records is _Records.ALL else {}
        return None

    def _make_way(self, needs_all: bool) -> None:
        """Give up activity records to torch.profiler, and with `needs_all` the callbacks too."""
        self._profiler_ran = True
        self._profiler_has_all |= needs_all
        if not (self.has_callbacks if needs_all else self.has_records):
            return
        core.stop_cupti(not needs_all)
        self.note_records()
        self.has_callbacks, self._records = not needs_all, _Records.NONE
        self._info.misses_driver_events = needs_all
        lost = Limit("cupti-left-to-profiler" if needs_all else "times-left-to-profiler")
        if not self._detail.is_silent:
            say(f"tensorblame: {word_limit(lost)}")
        self._journal.add_limit(lost)
        self._journal.save()
