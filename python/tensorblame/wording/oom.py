"""A post-mortem on a trace, as the report gives it."""

from collections.abc import Iterator

from tensorblame.analysis.lines import file_and_line
from tensorblame.model.diagnosis import OutOfMemory, Part, Stage
from tensorblame.oom.budget import Budget
from tensorblame.oom.postmortem import PostMortem
from tensorblame.oom.step import Fixed, Step
from tensorblame.units import size
from tensorblame.wording.oom_causes import word_cause
from tensorblame.wording.remedies import word_remedy

_LONGEST_MESSAGE, _MOST_CATEGORIES = 200, 4
_STAGES: dict[Stage, str] = {
    "set-up": "while a model was built or moved",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's step",
}


def _how_far(step: Step) -> Iterator[str]:
    where = ["during evaluation"] if step.is_evaluation else []
    where += [_STAGES[step.stage]] if step.stage else []
    if at := step.progress:
        where.append(f"and had reached layer {at.index + 1:,} of {at.count:,} in {at.container}")
    if step.stage or step.is_evaluation:
        yield f"it failed {', '.join(where)}"
    if at and at.kept_by_each and at.still_to_keep:
        yield (
            f"each finished layer keeps {size(at.kept_by_each)}, so the rest would add "
            f"{size(at.still_to_keep)}"
        )
    if step.usual_peak and step.number:
        earlier = "step 1" if step.number == 2 else f"steps 1 to {step.number - 1:,}"
        is_new = step.inputs and step.input_growth is None
        remark = ", before this model was first called" if is_new else ""
        yield f"{earlier} peaked at {size(step.usual_peak)}{remark}"


def _figures(found: PostMortem, budget: Budget) -> Iterator[str]:
    categories = found.composition.categories if found.composition else {}
    largest = list(categories.items())[:_MOST_CATEGORIES]
    parts = ", ".join(f"{name} {size(count)}" for name, count in largest)
    live = budget.allocated - budget.idle_in_pools
    yield f"tensors {size(live)} of {size(budget.total)}: {parts}".removesuffix(": ")
    if not budget.is_host:
        figures = {
            "cached": budget.cached,
            "largest block": budget.free_blocks.largest if budget.free_blocks else None,
            "free": budget.free,
            "other processes": sum(budget.others.values()) + budget.hidden_others or None,
        }
        yield ", ".join(f"{name} {size(n)}" for name, n in figures.items() if n is not None)


def _details(found: PostMortem) -> Iterator[str]:
    if at := found.requested_at:
        yield f"requested at {file_and_line(at)}  {at.source or f'in {at.function}'}"
    elif found.failure.is_kill:
        yield "the kernel killed the process; these figures are from before that"
    else:
        yield f"the error: {found.failure.message[:_LONGEST_MESSAGE]}"
    if found.budget:
        yield from _how_far(found.budget.step)
        yield from _figures(found, found.budget)
    if peaks := [f"{size(peak)} on {name}" for name, peak in found.emptier_replicas.items()]:
        yield f"other replicas peaked at only {', '.join(peaks)}"
    if named := [f"{entry.name} {size(entry.bytes)}" for entry in found.largest_holders]:
        yield f"largest holders: {', '.join(named)}"


def _parts(fixed: Fixed) -> tuple[Part, ...]:
    parts = {
        "parameters": fixed.parameters,
        "buffers": fixed.buffers,
        "gradients": fixed.gradients + fixed.unused_gradients,
        "gradient buckets": fixed.buckets,
        f"{fixed.optimizer or 'optimizer'} state": fixed.optimizer_state,
        "workspaces": fixed.workspaces,
    }
    return tuple(Part(name, count) for name, count in parts.items() if count)


def word_post_mortem(found: PostMortem) -> OutOfMemory:
    step = found.budget.step if found.budget else Step()
    fixed = step.fixed
    return OutOfMemory(
        device=found.device,
        requested_bytes=found.budget.requested if found.budget else None,
        cause=found.verdict.cause,
        summary=word_cause(found.verdict),
        details=tuple(_details(found)),
        advice=tuple(map(word_remedy, found.advice)),
        step=step.number,
        stage=step.stage,
        in_evaluation=step.is_evaluation,
        inputs=tuple(step.inputs),
        fixed_bytes=fixed.total if fixed and fixed.is_whole else None,
        fixed_parts=_parts(fixed) if fixed else (),
        batch_parts=tuple(Part(*entry) for entry in step.scaling.items()) if step.stage else (),
        usual_peak_bytes=step.usual_peak,
        largest=tuple(found.largest_tensors),
    )
