"""What the callbacks share: marking steps, and the figures to log."""

import functools
from collections import defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any, ClassVar, Literal, TypeVar, cast

from tensorblame.callbacks import own_recording
from tensorblame.callbacks.splitter import Peak, Splitter
from tensorblame.errors import say
from tensorblame.extension import core
from tensorblame.record.recording import Recording
from tensorblame.redact.messages import describe_fault
from tensorblame.units import MIB

Phase = Literal["train", "eval", "test"]


def _warn(activity: str, fault: Exception) -> None:
    say(f"tensorblame: gave up {activity}: {describe_fault(fault)}. The program goes on.")


class Monitor:
    """Watches one run of a trainer. In a process, only the one that began last is active."""

    _latest: ClassVar["Monitor | None"] = None

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._splitter, self._is_logging = Splitter(), True
        self._highest: dict[Phase, Peak] = {}  # since the figures were last taken
        self._categories: dict[Phase, dict[str, int]] = defaultdict(dict)  # logged so far, at 0

    def __reduce__(self) -> tuple[type["Monitor"], tuple[()]]:
        """A copy, as for a spawned rank, has no part in this process's recording."""
        return Monitor, ()

    @property
    def is_active(self) -> bool:
        return Monitor._latest is self and bool(self._recording and self._recording.is_running)

    def begin(self) -> None:
        Monitor._latest = self
        try:
            self._recording = own_recording.join_or_start()
            self.pause_step()
            self.skip()
        except Exception as fault:
            self.give_up(fault)

    def end(self, error: BaseException | None = None) -> None:
        if Monitor._latest is self:
            self._step_aside()
            Monitor._latest = None
            own_recording.finish(error)

    def give_up(self, fault: Exception) -> None:
        _warn("following the trainer", fault)
        self._step_aside()

    def _step_aside(self) -> None:
        self._recording = None
        core.ignore_loops(None)
        core.stop_metering()

    def begin_step(self, loop: CodeType) -> None:
        """Micro-batches, and any other loop under a frame of that code, are part of the step."""
        core.ignore_loops(loop)

    def pause_step(self) -> None:
        """An evaluation's batches are steps of their own, so that a leak in it is found."""
        core.ignore_loops(None)

    def end_step(self) -> None:
        self.pause_step()
        self.measure("train")
        core.mark_step()

    def skip(self) -> None:
        """What has run since the last measurement belongs to no phase."""
        core.take_peak()

    def measure(self, phase: Phase) -> None:
        """What has run since the last measurement belongs to that phase."""
        if (peak := core.take_peak()) and peak[0] > self._highest.get(phase, (0,))[0]:
            self._highest[phase] = Peak(*peak)

    def log(self, phase: Phase, write: Callable[[dict[str, float]], object]) -> None:
        """Write the phase's highest peak since the last call, if any, and its categories. After a
        fault nothing more is logged, but steps are still marked."""
        try:
            if self._is_logging and (figures := self._take_figures(phase)):
                write(figures)
        except Exception as fault:
            self._is_logging = False
            _warn("logging memory", fault)

    def _take_figures(self, phase: Phase) -> dict[str, float]:
        if not (peak := self._highest.pop(phase, None)):
            return {}
        if split := self._splitter.split(peak):
            # A chart would draw a line across the steps that lack a category.
            self._categories[phase] |= dict.fromkeys(split, 0)
            split = self._categories[phase] | split
        return {
            f"memory_mib/{name.replace(' ', '_')}": count / MIB
            for name, count in {"peak": peak.total, **split}.items()
        }


class Monitored:
    """A base of the callbacks. It has no __init__, so that a subclass need not call one."""

    _monitor = Monitor()

    def _begin(self) -> None:
        self._monitor = Monitor()
        self._monitor.begin()


Hook = TypeVar("Hook", bound=Callable[..., None])


def guarded(hook: Hook) -> Hook:
    """The hook runs only while its monitor is active. A fault costs a warning, not the job."""

    @functools.wraps(hook)
    def call(self: Monitored, *args: Any, **kwargs: Any) -> None:
        if self._monitor.is_active:
            try:
                hook(self, *args, **kwargs)
            except Exception as fault:
                self._monitor.give_up(fault)

    return cast(Hook, call)
