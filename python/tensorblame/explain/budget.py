"""Fills in a Budget from a message and the text near it."""

from collections.abc import Set
from dataclasses import replace
from typing import Literal

from tensorblame.model.diagnosis import Stage
from tensorblame.model.log import Clue, Form, Message
from tensorblame.oom.budget import ROUNDING, Budget, Platform
from tensorblame.oom.step import Framework, Step

# Of each, the first that the log shows.
_STAGES: dict[Clue, Stage] = {Clue.OPTIMIZER_STEP: "optimizer", Clue.LOADING_MODEL: "set-up"}
_FRAMEWORKS: dict[Clue, Framework] = {
    Clue.TRAINER: "trainer",
    Clue.LIGHTNING: "lightning",
    Clue.ACCELERATE: "accelerate",
}


def _platform(message: Message, clues: Set[Clue]) -> Platform:
    expandable: Literal["off", "on", "unavailable"] = "off"
    if Clue.EXPANDABLE_SEGMENTS in clues:
        expandable = "on"
    elif message.is_before_2_1 or Clue.WINDOWS in clues:
        expandable = "unavailable"
    return Platform(
        backend=message.backend,
        system="windows" if Clue.WINDOWS in clues else "wsl" if Clue.WSL in clues else None,
        often_refuses=Clue.WINDOWS in clues or message.is_like_windows,
        expandable=expandable,
        is_stream_ordered=message.form is Form.ASYNC_ALLOCATOR,
    )


def step_of(message: Message, clues: Set[Clue]) -> Step:
    stage = next((stage for clue, stage in _STAGES.items() if clue in clues), None)
    is_evaluation = Clue.EVALUATION in clues
    # What is evaluated is the model that was just trained. A notebook's cell is often run again.
    has_earlier = Clue.EARLIER_MODEL in clues and not is_evaluation
    return Step(
        stage=stage,
        framework=next((name for clue, name in _FRAMEWORKS.items() if clue in clues), None),
        is_evaluation=is_evaluation or None,
        is_serving=Clue.VLLM in clues or Clue.SGLANG in clues,
        joins_outputs=Clue.JOINING_OUTPUTS in clues,
        is_data_parallel=Clue.DATA_PARALLEL in clues and message.device in (None, "cuda:0"),
        may_follow_a_model=has_earlier or (Clue.NOTEBOOK in clues and stage == "set-up"),
    )


def own_pid(message: Message, budget: Budget) -> int | None:
    """In a container the failing process is listed like any other. Its size gives it away."""
    if message.process_use is not None:
        return None
    least = budget.reserved * (1 - ROUNDING)
    possible = {pid: use for pid, use in message.processes if use >= least}
    # No other process can hold more than is in use outside this one's allocator.
    certain = [pid for pid, use in possible.items() if use > budget.outside + ROUNDING * least]
    alike = [pid for pid, use in possible.items() if use <= budget.reserved + budget.usual_overhead]
    return next((found[0] for found in (certain, alike) if len(found) == 1), None)


def _with_processes(message: Message, budget: Budget) -> Budget:
    listed, own = dict(message.processes), own_pid(message, budget)
    own_use = message.process_use if own is None else listed.pop(own)
    if own_use is None:  # then any that is large enough may be this one
        listed = {pid: use for pid, use in listed.items() if use < budget.reserved * (1 - ROUNDING)}
    return replace(budget, own_use=own_use, others={str(pid): use for pid, use in listed.items()})


def budget_of(message: Message, clues: Set[Clue]) -> Budget | None:
    """None if too many figures are missing, or if they contradict each other."""
    requested, total, free = message.requested, message.total, message.free
    if not (requested and total):
        return None
    budget = Budget(
        requested=requested,
        total=total,
        allocated=message.allocated or 0,
        cached=message.unallocated,
        free=free if message.allocated is not None else None,
        idle_in_pools=message.private_pools or 0,
        cap=message.limit,
        may_hide_cap=message.may_hide_limit,
        step=step_of(message, clues),
        platform=_platform(message, clues),
    )
    budget = _with_processes(message, budget)
    if requested > total:
        return budget
    # Under cudaMallocAsync the driver keeps the cache, and it counts as outside.
    knows_cache = message.unallocated is not None or message.form is Form.ASYNC_ALLOCATOR
    if message.allocated is None or not (knows_cache or message.allocated + requested > total):
        return None
    if free and (
        free > total or (budget.driver_has_room and budget.allocated + free > total * 1.1)
    ):
        return None
    return budget
