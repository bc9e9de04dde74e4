"""The remedies that make a step need less."""

import math
from collections.abc import Iterator

from tensorblame.model.remedies import Action, Remedy
from tensorblame.oom.budget import LARGE_SHARE, SEGMENT, TELLING_SHARE, Budget
from tensorblame.oom.step import Fixed, Step


def _large_models(budget: Budget) -> list[tuple[str, int]]:
    models = budget.step.fixed.models if budget.step.fixed else ()
    return [model for model in models if model[1] >= TELLING_SHARE / 2 * budget.room]


def _release_models(budget: Budget) -> Remedy:
    models = _large_models(budget)
    names = " and ".join(name for name, _ in models)
    action: Action = "release-flat-model" if budget.step.has_flat_parameters else "release-model"
    return Remedy(action, names, amount=sum(count for _, count in models))


def _has_stale_model(budget: Budget) -> bool:
    """A model is likely to be left over if another is being built, or another of its class runs.
    But a frozen twin of a model in training is its teacher, target or average."""
    fixed, models = budget.step.fixed, _large_models(budget)
    has_teacher = fixed and fixed.has_frozen_model and fixed.gradients
    has_twins = len(dict(models)) < len(models) and not has_teacher
    return bool(models) and (budget.step.stage == "set-up" or has_twins)


def stale_models(budget: Budget) -> Iterator[Remedy]:
    if _has_stale_model(budget):
        yield _release_models(budget)
    elif budget.step.may_follow_a_model:
        yield Remedy("release-earlier-model")


def other_models(budget: Budget) -> Iterator[Remedy]:
    """These may well work together, as a teacher and its student do."""
    if len(_large_models(budget)) > 1 and not _has_stale_model(budget):
        yield _release_models(budget)


def other_tensors(budget: Budget) -> Iterator[Remedy]:
    if budget.step.unrelated >= LARGE_SHARE * budget.room:
        yield Remedy("move-other-tensors", amount=budget.step.unrelated)


def _lighter_setups(fixed: Fixed, budget: Budget) -> Iterator[Remedy]:
    """Each with what a step would then need at any batch. The least intrusive comes first."""
    trained = fixed.parameters + fixed.gradients + fixed.buckets + fixed.optimizer_state
    whole = fixed.least + fixed.optimizer_temporaries
    is_in_the_way = budget.at_any_batch > budget.room or budget.step.stage == "optimizer"
    if fixed.optimizer_temporaries and is_in_the_way:
        action: Action = "fuse-optimizer" if fixed.can_fuse else "step-one-by-one"
        yield Remedy(action, fixed.optimizer, amount=fixed.least)
    if fixed.buckets:
        yield Remedy("view-buckets", amount=whole - fixed.buckets)
    if fixed.optimizer_state:
        rest = fixed.least - fixed.optimizer_state
        yield Remedy("lighter-optimizer", fixed.optimizer, amount=rest, total=fixed.optimizer_state)
    if fixed.in_float32:
        halved = (trained + fixed.optimizer_temporaries) * fixed.in_float32 // fixed.parameters // 2
        yield Remedy("halve-precision", amount=whole - halved)
    if fixed.gradients > LARGE_SHARE * fixed.parameters:
        yield Remedy("train-fewer", amount=fixed.lasting)
    if fixed.gradients:
        shared = trained + fixed.optimizer_temporaries
        # Each rank also gathers whole layers and runs its batch, for which half is left.
        ranks = max(math.ceil(2 * shared / max(budget.room, 1)), 2)
        action = "shard-further" if budget.step.is_sharded else "shard"
        yield Remedy(action, amount=whole - shared + shared // ranks, ratio=ranks)


def smaller_fixed_part(budget: Budget) -> Iterator[Remedy]:
    if not (fixed := budget.step.fixed):
        return
    setups = () if budget.step.is_evaluation else _lighter_setups(fixed, budget)
    fitting = [
        one for one in setups if budget.leaves_slack(int(one.amount) + budget.step.unrelated)
    ]
    yield from fitting or [Remedy("smaller-model", amount=fixed.parameters)]
    if fitting and budget.step.is_sharded:
        yield Remedy("gathered-on-top")


def gather_less(budget: Budget) -> Iterator[Remedy]:
    if budget.step.gathered >= TELLING_SHARE * budget.room:
        yield Remedy("gather-less", amount=budget.step.gathered)


def shrink_batch(step: Step) -> Remedy:
    if step.is_generation:
        return Remedy("generate-less")
    if step.has_one_sample:
        return Remedy("shrink-sample")
    return Remedy("shrink-evaluation-batch" if step.is_evaluation else "shrink-batch")


def _bound_batch(budget: Budget) -> Iterator[Remedy]:
    step = budget.step
    if grown := budget.input_to_blame:
        yield Remedy("bound-input", grown.name, str(list(grown.largest_before or ())))
    elif step.growth > 1 and not step.is_generation:
        yield Remedy("bound-batch-size", ratio=step.growth)


def _checkpoint(budget: Budget) -> Iterator[Remedy]:
    step = budget.step
    to_keep = step.progress.still_to_keep if step.progress else 0
    least = max((budget.of_batch + to_keep) / 2, TELLING_SHARE * budget.room)
    keeps_much = step.activations + to_keep >= least
    if keeps_much and not (step.is_evaluation or step.is_checkpointed):
        action: Action = "transformers-checkpoint" if step.runs_transformers else "checkpoint"
        layers = step.progress.container if step.progress else "the model"
        yield Remedy(action, layers, amount=step.activations)


def _one_layer_fits(budget: Budget) -> bool:
    """A checkpoint runs each layer again, and its backward may take three times what it keeps."""
    each = budget.step.progress.kept_by_each if budget.step.progress else 0
    return budget.leaves_slack(budget.at_any_batch + 4 * each)


def _smaller_batch(budget: Budget) -> Iterator[Remedy]:
    step = budget.step
    if step.has_needless_graph:
        yield Remedy("turn-autograd-off", amount=step.activations)
    if step.is_evaluation:  # it has a batch size of its own
        yield from (shrink_batch(step), *_bound_batch(budget))
    elif step.has_one_sample and _one_layer_fits(budget):
        yield from (*_bound_batch(budget), *_checkpoint(budget), shrink_batch(step))
    else:
        yield from (*_bound_batch(budget), shrink_batch(step), *_checkpoint(budget))
    if not step.has_one_sample:
        yield Remedy("find-largest-batch")


def _in_a_pass(budget: Budget) -> Iterator[Remedy]:
    """The larger of the batch and FSDP's gathered layers comes first. A slight one is left out."""
    step, gathering = budget.step, list(gather_less(budget))
    is_for_batch = step.stage == "forward" and not step.is_gathering
    of_batch = budget.of_batch if is_for_batch else sum(step.scaling.values())
    if not gathering or of_batch >= step.gathered:
        yield from (*_smaller_batch(budget), *gathering)
    else:
        yield from gathering
        if of_batch >= TELLING_SHARE / 2 * budget.room:
            yield from _smaller_batch(budget)


def _free_at_least(budget: Budget) -> Remedy:
    """Where the request would have fitted but for gaps, room must be made for all of it."""
    missing = max(budget.allocated + budget.needed - budget.room, 0)
    action: Action = "free-for-engine" if budget.step.is_serving else "free-at-least"
    return Remedy(action, amount=missing or budget.needed or SEGMENT)


def _from_trace(budget: Budget) -> Iterator[Remedy]:
    step, fixed = budget.step, budget.step.fixed
    of_model = []
    if fixed and fixed.unused_gradients >= TELLING_SHARE * budget.room and fixed.optimizer:
        of_model.append(Remedy("freeze-untrained", amount=fixed.unused_gradients))
    if fixed and (budget.at_any_batch > budget.room / 2 or step.stage == "optimizer"):
        of_model += smaller_fixed_part(budget)
    if step.unrelated > budget.of_batch:
        yield from other_tensors(budget)
    if step.stage == "optimizer":  # the batch's activations are gone by then
        yield from of_model or [Remedy("lighten-optimizer-step")]
    else:
        yield from _in_a_pass(budget) if step.stage else [_free_at_least(budget)]
        yield from of_model
    yield from other_models(budget)
    if step.unrelated <= budget.of_batch:
        yield from other_tensors(budget)


def smaller_step(budget: Budget) -> Iterator[Remedy]:
    step = budget.step
    yield from stale_models(budget)
    if step.scaling or step.fixed or step.unrelated or step.gathered:
        yield from _from_trace(budget)
        return
    if step.stage == "optimizer":
        yield Remedy("lighten-optimizer-step")
    elif step.framework:
        yield shrink_batch(step)
    yield _free_at_least(budget)
