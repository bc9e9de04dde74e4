"""Finds where the steps end among one device's events."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, takewhile
from typing import NamedTuple

from tensorblame.formats.snapshot.layout import Event, OptimizerStep
from tensorblame.model.trace import Frame, StepKind

_SETTLED_PASSES = 8  # a loop with fewer gives way to any that has more
_MODEL_CALLS = {"module entry", "module call", "forward method"}


class StepEnd(NamedTuple):
    moment: int  # the index of its last event
    kind: StepKind
    loop: Frame | None = None


class _Position(NamedTuple):
    """Where a stack is in the program."""

    outer: tuple[Frame, ...]  # outermost first, up to any model: layers repeat, but are not steps
    is_model_work: bool
    is_set_up: bool
    is_optimizers_own: bool  # and not its closure's


def _is_outer(frame: Frame) -> bool:
    return bool(frame.function) and frame.roles.isdisjoint(_MODEL_CALLS)


def _position(stack: Frame) -> _Position:
    frames = [*stack.outwards()][::-1]
    outer = list(takewhile(_is_outer, frames))
    roles = outer[-1].stack_roles if outer else frozenset()
    is_model_work = 0 < len(outer) < len(frames) or "autograd" in roles
    is_set_up, in_optimizer = not is_model_work and "set-up" in roles, "optimizer" in roles
    while outer and "pytorch" in outer[-1].roles:
        outer.pop()
    return _Position(tuple(outer), is_model_work, is_set_up, in_optimizer and not is_model_work)


def _jump_back(before: Sequence[Frame], after: Sequence[Frame]) -> Frame | None:
    """The frame that has gone to an earlier line of its function."""
    for old, new in zip(before, after, strict=False):
        if old is not new:
            is_same_call = (old.file, old.function) == (new.file, new.function)
            return new if is_same_call and new.line < old.line else None
    return None


class _Finder:
    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._position = cache(_position)

    def _allocations(self, start: int, end: int) -> Iterator[_Position]:
        events = self._events[start:end]
        return (self._position(event.stack) for event in events if event.action == "alloc")

    def optimizer_steps(self, steps: Sequence[OptimizerStep]) -> list[StepEnd]:
        """Of optimizers that share a backward pass, or take turns as in a GAN, only one counts.
        They are told apart by name, and by where the work before them was done."""
        times = list(accumulate((event.time_us for event in self._events), max))
        ends: list[StepEnd] = []
        start, main, other = 0, None, None
        for time_us, name in steps:
            end = bisect_right(times, time_us)
            work = [at for at in self._allocations(start, end) if not at.is_optimizers_own]
            start = end
            if not work:
                continue
            call = name, next((at.outer for at in reversed(work) if at.outer), ())
            if main is None or call == main:
                ends.append(StepEnd(end - 1, StepKind.OPTIMIZER))
                main, other = call, None
            elif other and call == other[0]:
                ends += (StepEnd(moment, StepKind.OPTIMIZER) for moment in (other[1], end - 1))
                main, other = call, None
            else:
                other = call, end - 1
        return ends

    def _laps(self, start: int) -> Iterator[tuple[int, Frame, int]]:
        """The moment at which a pass begins, the frame it begins at, and the model work so far."""
        before, has_left_model, work = None, False, 0
        for moment in range(start, len(self._events)):
            event = self._events[moment]
            now = self._position(event.stack)
            if not now.outer or now.is_set_up:
                continue
            if event.action == "alloc":
                if before and (loop := _jump_back(before.outer, now.outer)):
                    yield moment, loop, work
                elif before and before.outer == now.outer and has_left_model and now.is_model_work:
                    yield moment, now.outer[-1], work  # a loop whose body is one line
                before, has_left_model = now, False
                work += now.is_model_work
            elif before and before.is_model_work and not now.is_model_work:
                has_left_model = True

    def passes(self, start: int) -> list[StepEnd]:
        """Those of the outermost loop. If a model runs, a loop that does not run it is a chore."""
        runs_model = any(at.is_model_work for at in self._allocations(0, len(self._events)))
        loops: dict[Frame, list[StepEnd]] = defaultdict(list)
        work_seen: dict[Frame, int] = {}
        for moment, loop, work in self._laps(start):
            if work > work_seen.get(loop, 0) or not runs_model:
                loops[loop].append(StepEnd(moment - 1, StepKind.LOOP, loop))
            work_seen[loop] = work

        def rank(loop: Frame) -> tuple[int, int, int]:
            depth = sum(1 for _ in loop.outwards())
            return min(len(loops[loop]), _SETTLED_PASSES), -depth, -loop.line

        # One jump back may be no more than an expression that spans several lines.
        chosen = max((loop for loop in loops if len(loops[loop]) > 2), key=rank, default=None)
        return loops[chosen] if chosen else []

    def passes_after(self, steps: list[StepEnd]) -> list[StepEnd]:
        """Of a loop that follows training, and not of one within a step, such as micro-batches."""
        start, end = ([-1] + [step.moment for step in steps[-2:]])[-2:]
        in_a_step = {at.outer for at in self._allocations(start + 1, end + 1)}
        passes = [
            step
            for step in self.passes(end + 1)
            if self._position(self._events[step.moment + 1].stack).outer not in in_a_step
        ]
        return passes if len(passes) >= _SETTLED_PASSES else []


def step_ends(events: list[Event], optimizer_steps: Sequence[OptimizerStep]) -> list[StepEnd]:
    finder = _Finder(events)
    steps = finder.optimizer_steps(optimizer_steps)
    return steps + finder.passes_after(steps) if steps else finder.passes(0)
