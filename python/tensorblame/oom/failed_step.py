"""Works out from a trace what the failed step was doing, and how it compares with earlier ones."""

from dataclasses import replace
from itertools import pairwise
from typing import get_args

from tensorblame.analysis import composition as categories
from tensorblame.analysis.lines import phase_of
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Composition, Stage, StepInput
from tensorblame.model.needs import Needs
from tensorblame.model.shapes import ModelCall
from tensorblame.model.trace import Refusal, Sample, Site, StepKind, Trace
from tensorblame.oom.budget import LARGE_SHARE, TELLING_SHARE
from tensorblame.oom.frameworks import Sign, signs_in
from tensorblame.oom.layers import progress
from tensorblame.oom.step import Fixed, Framework, Step

_FEWEST_SAMPLES = 8
_TOLERANCE = 1.05  # of a prediction that the failed step has already passed


def _bytes_of(composition: Composition, *names: str) -> int:
    return sum(composition.categories.get(name, 0) for name in names)


def _stage(site: Site, composition: Composition) -> Stage | None:
    if (phase := phase_of(site)) != "other":
        return phase
    if site.roles & {"building a module", "module move", "wrapping"}:
        return "set-up"
    # As when a loss is computed from the model's output.
    return "forward" if _bytes_of(composition, categories.ACTIVATIONS) else None


def _signs_of_run(trace: Trace) -> set[Sign]:
    stacks = {site.stack for site in trace.sites if site.space.holds_tensors}
    return signs_in({frame for stack in stacks if stack for frame in stack.outwards()})


def _framework(on_stack: set[Sign], in_run: set[Sign]) -> Framework | None:
    """accelerate drives no loop, so it is seldom on the stack of a job that uses it."""
    names: tuple[Framework, ...] = get_args(Framework)
    found = next((name for name in names if name in on_stack), None)
    return found or ("accelerate" if "accelerate" in in_run and "trainer" not in in_run else None)


def _joins_outputs(trace: Trace, refusal: Refusal) -> bool:
    failed = trace.sites[refusal.site]
    live = [site for site in trace.sites if site.space == failed.space and site.bytes_at_refusal]
    joined = sum(site.bytes_at_refusal for site in live if "joining" in signs_in(site.frames()))
    is_much = joined >= LARGE_SHARE * sum(site.bytes_at_refusal for site in live)
    return is_much or "joining" in signs_in(failed.frames())


def _finished_steps(trace: Trace, refusal: Refusal, stage: Stage | None) -> list[Sample]:
    """Passes through a mere loop count only if it runs the failing line, and has done so before.
    One that builds a data set or a model does not."""
    site = trace.sites[refusal.site]
    before = [sample for sample in trace.samples if sample.time_ns <= refusal.time_ns]
    if any(sample.kind is not StepKind.LOOP for sample in before):
        return before
    if not site.calls or stage in ("set-up", "optimizer"):
        return []
    running = {(frame.file, frame.function) for frame in site.frames()}
    loop = before[-1].loop if before else None
    return before if loop is None or (loop.file, loop.function) in running else []


def _gathers_much(site: Site, composition: Composition) -> bool:
    live = sum(composition.categories.values())
    return (
        "gather" in site.roles or _bytes_of(composition, categories.GATHERED) > live * TELLING_SHARE
    )


def _unrelated(trace: Trace, failed: Site, composition: Composition) -> int:
    """Other tensors that no pass of a model made. Without a scan, they may be the model's."""
    live = (site for site in trace.sites if site.bytes_at_refusal and site.space == failed.space)
    beside_passes = sum(site.bytes_at_refusal for site in live if phase_of(site) == "other")
    of_model = _bytes_of(composition, categories.PARAMETERS, categories.SHARDS)
    beside_model = max(beside_passes - of_model, 0)
    return min(_bytes_of(composition, categories.OTHER), beside_model) * trace.knows.holders


def _inputs(call: ModelCall | None) -> list[StepInput]:
    before = {each.name: tuple(each.sizes) for each in call.largest_earlier} if call else {}
    return [
        StepInput(each.name, tuple(each.sizes), each.dtype, before.get(each.name))
        for each in (call.inputs if call else ())
    ]


def _has_trained(trace: Trace) -> bool:
    """Whether a training step has ended. Marks hide the optimizer's steps."""
    kinds = {sample.kind for sample in trace.samples}
    ran_backward = any(site.calls and "backward" in site.roles for site in trace.sites)
    return StepKind.OPTIMIZER in kinds or (StepKind.MARK in kinds and ran_backward)


def _has_needless_graph(trace: Trace, site: Site, call: ModelCall | None) -> bool:
    """Some train a model in eval mode, as from_pretrained() leaves it. So the job must have no
    optimizer, or have trained at other lines."""
    if not (call and call.has_grad and call.is_training is False and trace.info.needs):
        return False
    if not any(needs.optimizers for needs in trace.info.needs.devices.values()):
        return True
    return not site.calls and _has_trained(trace)


def _may_serve_training(trace: Trace, site: Site) -> bool:
    """Whether a call without autograd may be that of a frozen backbone or a teacher. It is not if
    the job has trained without this line."""
    devices = trace.info.needs.devices.values() if trace.info.needs else ()
    if not (any(one.optimizers for one in devices) and any(d.has_untrained_model for d in devices)):
        return False
    return bool(site.calls) or not _has_trained(trace)


def _fixed(trace: Trace, device: str, composition: Composition, step: Step) -> Fixed | None:
    needs = trace.info.needs.devices.get(device) if trace.info.needs else None
    if not (needs and needs.parameters):
        return None
    # `needs` lacks the shards of frozen layers that FSDP2 has gathered.
    shards = _bytes_of(composition, categories.SHARDS) * step.is_sharded
    is_loading = step.stage == "set-up"
    has_stepped = _has_trained(trace)
    gradients, unused = needs.gradients, needs.unused_gradients
    if not needs.optimizers and step.stage == "backward":
        gradients, unused = gradients + unused, 0
    elif is_loading or (step.is_evaluation and not needs.optimizers):
        unused = 0
    scale = 1 + needs.unmoved / needs.parameters * (is_loading and not step.is_sharded)
    return Fixed(
        parameters=max(round(needs.parameters * scale), shards),
        in_float32=round(needs.in_float32 * scale),
        buffers=needs.buffers,
        gradients=gradients,
        unused_gradients=unused,
        buckets=needs.buckets,
        optimizer_state=needs.optimizer_state,
        workspaces=_bytes_of(composition, categories.WORKSPACES),
        is_whole=(needs.knows_state or has_stepped) and not (is_loading or step.is_sharded),
        to_come=needs.to_come + gradients - needs.gradients,
        optimizer_temporaries=needs.optimizer_temporaries,
        optimizer=" and ".join(needs.optimizers),
        can_fuse={"Adam", "AdamW"}.issuperset(needs.optimizers),
        models=needs.models,
        has_frozen_model=needs.has_frozen_model,
    )


def _growth_over_run(run: RunIndex) -> float:
    timeline = run.timeline
    last = len(timeline.samples) - 1
    if last < _FEWEST_SAMPLES or timeline.samples[1].kind is not timeline.samples[last].kind:
        return 1
    quarters = [last * part // 4 for part in range(5)]
    rates = [timeline.bytes_allocated_per_step(*span) for span in pairwise(quarters)]
    is_rising = all(0 < before * 1.1 < after for before, after in pairwise(rates))
    return rates[-1] / rates[0] if is_rising else 1


def _peak_as_before(step: Step, site: Site, request: int) -> float | None:
    """From the steps that finished, if they ran this model and this line. They set no bound on a
    job whose steps keep growing."""
    is_new_model = step.inputs and step.input_growth is None
    keeps_growing = step.is_generation or step.growth > 1
    if not (step.usual_peak and site.calls) or is_new_model or keeps_growing:
        return None
    if step.input_growth:
        scale = max(step.input_growth, 1) ** 2  # as attention grows with a sequence's length
    else:
        scale = max(request * site.calls / max(site.total, 1), 1)
    # The first step makes the optimizer's state only once its activations are gone.
    late = step.fixed.optimizer_state if step.fixed and step.number == 2 else 0
    return step.usual_peak + late + max(step.usual_peak - step.resident, 0) * (scale - 1)


def _predicted_peak(step: Step, site: Site, live: int, request: int) -> int | None:
    """None for a request that is part of no step, so that nothing is known to follow it."""
    to_keep = step.progress.still_to_keep if step.progress else 0
    seen = live + request + to_keep
    as_before = _peak_as_before(step, site, request)
    if as_before and seen <= as_before * _TOLERANCE:
        return round(max(as_before, seen))
    if step.stage in (None, "set-up"):
        return None
    # What follows a first forward pass, such as the loss and backward, is put at as much again.
    of_batch = sum(step.scaling.values()) + request + to_keep
    unseen = of_batch if step.stage == "forward" else 2 * request
    unseen += step.gathered  # their whole gradients, or further layers that stay gathered
    fixed = step.fixed if not step.is_evaluation else None
    return seen + unseen + (fixed.to_come + fixed.optimizer_temporaries if fixed else 0)


def _scaling(composition: Composition, stage: Stage | None, *, uses_fsdp: bool) -> dict[str, int]:
    """FSDP's whole gradients cannot be told from the other temporaries of a backward pass."""
    names = set(categories.GROW_WITH_BATCH if stage != "optimizer" else ())
    if uses_fsdp and stage == "backward":
        names.remove(categories.TEMPORARIES)
    return {name: count for name, count in composition.categories.items() if name in names}


def failed_step(run: RunIndex, device: str, refusal: Refusal, composition: Composition) -> Step:
    trace, site = run.trace, run.trace.sites[refusal.site]
    on_stack, in_run = signs_in(site.frames()), _signs_of_run(trace)
    stage = _stage(site, composition)
    finished = _finished_steps(trace, refusal, stage)
    activations = _bytes_of(composition, categories.ACTIVATIONS)
    call = trace.info.call_at_refusal if stage in ("forward", "backward") else None
    is_forward, is_gathering = stage == "forward", "unsharding" in site.roles
    gathered = _bytes_of(composition, categories.UNSHARDED) + refusal.size * is_gathering
    needs = trace.info.needs or Needs()
    is_sharded = needs.is_sharded or gathered > 0
    uses_fsdp = is_sharded or needs.has_flat_parameters
    is_needless = is_forward and activations > 0 and _has_needless_graph(trace, site, call)
    is_evaluation = not call.has_grad and is_forward if call else None
    # A training step may call its model once more without autograd, as for a target.
    follows_training_call = activations > 0 and bool(call and call.is_training)
    # FSDP turns autograd off while it gathers, which is when a call's grad mode is read.
    may_hide_grad = uses_fsdp and bool(call and (call.is_training or is_gathering))
    if is_needless or on_stack & {"evaluation", "generation"}:
        is_evaluation = True
    elif stage in ("backward", "optimizer"):
        is_evaluation = False
    elif is_evaluation and (
        follows_training_call or may_hide_grad or _may_serve_training(trace, site)
    ):
        is_evaluation = None
    is_step = stage not in (None, "set-up") or "evaluation" in on_stack
    step = Step(
        stage=stage,
        framework=_framework(on_stack, in_run),
        is_evaluation=is_evaluation,
        is_generation="generation" in on_stack,
        joins_outputs="evaluation" in on_stack and _joins_outputs(trace, refusal),
        has_needless_graph=is_needless,
        inputs=_inputs(call),
        is_data_parallel=_gathers_much(site, composition),
        is_sharded=is_sharded,
        has_flat_parameters=needs.has_flat_parameters,
        runs_transformers="transformers" in on_stack,
        is_checkpointed="checkpoint" in in_run,
        number=finished[-1].step + 1 if finished else 1 if is_step else None,
        resident=_bytes_of(
            composition, categories.PARAMETERS, categories.SHARDS, categories.OPTIMIZER
        ),
        scaling=_scaling(composition, stage, uses_fsdp=uses_fsdp),
        activations=activations,
        gathered=gathered,
        is_gathering=is_gathering,
        unrelated=_unrelated(trace, site, composition),
        progress=progress(trace, refusal, saves_activations=is_forward and activations > 0),
        growth=_growth_over_run(run),
        usual_peak=max((sample.peaks.get(device, 0) for sample in finished), default=0) or None,
    )
    step = replace(step, fixed=_fixed(trace, device, composition, step))
    live = sum(composition.categories.values())
    return replace(step, predicted_peak=_predicted_peak(step, site, live, refusal.size))
