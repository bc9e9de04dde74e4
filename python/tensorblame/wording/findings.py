"""The summary of each subject, and the sentence for each reason."""

from dataclasses import replace

from tensorblame.analysis.observation import Candidate, Observation, Reason, ReasonId, Subject
from tensorblame.model.diagnosis import Finding
from tensorblame.units import size
from tensorblame.wording.holders import holder_details
from tensorblame.wording.remedies import word_fix

_ON_HOST = "host memory grows {{rate}} a step in {}: {{size}} so far"
_HOLDS = "{device} holds {size} of "
_IN_REPLICAS = "in every DataParallel replica they stay on {name}"
_OVERLOOKED = ".to(), state_dict() and DataParallel miss them"

SUMMARIES: dict[Subject, str] = {
    "tensors": "{device} grows {rate} a step: {size} so far",
    "tensors in a test": "{device} grows {rate} a step",
    "earlier passes": "{device} still holds {size} from {count} earlier passes",
    "autograd nodes": "host memory grows about {rate} a step in autograd nodes: {size} by step "
    "{count:,}",
    "python objects": _ON_HOST.format("Python objects"),
    "numpy arrays": _ON_HOST.format("NumPy arrays"),
    "native code": _ON_HOST.format("native code"),
    "native or unscanned": _ON_HOST.format("malloc's heap"),
    "free space": _ON_HOST.format("space that malloc has free but cannot reuse"),
    "workers": "worker processes grow {rate} a step: {size} so far",
    "pinned": "pinned host memory grows {rate} a step: {size} so far",
    "outside pytorch": "{device} grows {rate} a step outside PyTorch: {size} so far",
    "garbage": _HOLDS + "garbage",
    "failed call": _HOLDS + "the locals of a call that failed",
    "cell results": _HOLDS + "results that cells have shown",
    "deleted weights": _HOLDS + "a deleted model's weights",
    "deleted graph": _HOLDS + "a deleted model's graph",
    "old graph": _HOLDS + "an old autograd graph",
    "checkpoint": _HOLDS + "a checkpoint that has already been loaded",
    "unregistered": "{tensors.name} keeps {size} of {tensors.holds} in a plain {tensors.container}",
    "imbalance": "{device} peaks {size} above {imbalance.other_device}: {excess}",
}

REASONS: dict[ReasonId, str] = {
    "bounded": "it will stop at {count:,} items",
    "given-back-at-failure": "but it had been given back when memory ran out",
    "given-back-before-dump": "but it was given back before the dump",
    "no-model": "in a loop that runs no model",
    "library-loop": "in a loop of a library's {name}()",
    "model-cache": "in tensors that the model extends, as it would a cache of keys and values",
    "scoped": "only while {name}() runs",
    "one-forward-pass": "within one forward pass",
    "between-steps": "in one loop between training steps",
    "library-results": "in the results of a library's loop that has ended",
    "loop-ended": "in a loop that has ended",
    "stay-on-device": _IN_REPLICAS,
    "not-moved": ".to() misses them",
    "trained-on-one-gpu": f"they train well on one GPU, but {_IN_REPLICAS}",
    "untrained": f"the optimizer neither trains them nor clears their .grad, and {_OVERLOOKED}",
    "not-among-parameters": "they get gradients, but are not among its parameters(), and "
    + _OVERLOOKED,
    "overlooked": _OVERLOOKED,
}


def word_reason(reason: Reason) -> str:
    return REASONS[reason.id].format(**vars(reason))


def _summary(seen: Observation) -> str:
    excess = seen.imbalance.categories if seen.imbalance else {}
    summary = SUMMARIES[seen.subject].format(
        device=seen.device,
        size=size(seen.bytes),
        rate=size(seen.bytes_per_step or 0),
        count=seen.count,
        tensors=seen.unregistered,
        imbalance=seen.imbalance,
        excess=", ".join(f"{name} +{size(count)}" for name, count in excess.items()),
    )
    joint = ": " if seen.unregistered else ", "
    return summary + joint + word_reason(seen.reason) if seen.reason else summary


def word_finding(candidate: Candidate) -> Finding:
    holder = candidate.observation.holder
    return replace(
        candidate.finding,
        summary=_summary(candidate.observation),
        holder_details=holder_details(holder) if holder and candidate.shows_path else (),
        fix=word_fix(candidate.fix),
    )
