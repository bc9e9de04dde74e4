"""The summary of each subject, and the sentence for each reason."""

from dataclasses import replace

from tensorblame.analysis.observation import Candidate, Observation, Reason, ReasonId, Subject
from tensorblame.model.diagnosis import Evidence, Finding
from tensorblame.units import size
from tensorblame.wording.holders import holder_details
from tensorblame.wording.remedies import word_fix

_ON_HOST = "host memory {{grows}} {{rate}} a step in {}: {{total}}"
_HOLDS = "{device} holds {size} of "
_IN_REPLICAS = "in every DataParallel replica they stay on {name}"
_OVERLOOKED = ".to(), state_dict() and DataParallel miss them"

SUMMARIES: dict[Subject, str] = {
    "tensors": "{device} {grows} {rate} a step: {total}",
    "earlier passes": "{device} still holds {size} from {count} earlier passes",
    "autograd nodes": "host memory {grows} about {rate} a step in autograd nodes: {size} by step "
    "{count:,}",
    "python objects": _ON_HOST.format("Python objects"),
    "numpy arrays": _ON_HOST.format("NumPy arrays"),
    "native code": _ON_HOST.format("native code"),
    "unscanned": _ON_HOST.format("something other than tensors"),
    "free space": _ON_HOST.format("space that malloc has free but cannot reuse"),
    "workers": "the memory of worker processes {grows} {rate} a step: {total}",
    "pinned": "pinned host memory {grows} {rate} a step: {total}",
    "outside pytorch": "{device} {grows} {rate} a step outside PyTorch: {total}",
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
    "steady": "it kept its pace for {count:,} steps",
    "too-short": "it has risen only {count:,} times",
    "paused": "it has not risen in the last {count:,} steps, which is too few to call it over",
    "slowing": "it is slowing, but has not stopped",
    "levelled-off": "it has levelled off",
    "sawtooth": "it is given back now and then",
    "outgrown": "it has been given back, but not often enough to show that it always is",
    "with-each-model": "it is given back only with the model, and grows again with the next",
    "may-be-repeated": "it is given back, perhaps only because the whole job starts over",
    "bounded": "it will stop at {count:,} items",
    "bound-too-high": "its limit of {count:,} items will not fit",
    "capped": "{name} limits its length",
    "maybe-capped": "{name} may limit its length, to a number that the source does not show",
    "capacity-beside": "{name} = {count:,} stands beside it, and may be its limit",
    "training-state": "it is the gradients or optimizer state of more of the model",
    "follows-input": "it only follows the size of the input",
    "may-follow-input": "the steps themselves grow too, so it may only follow their input",
    "rebuilt": "it is made afresh for each larger size, and keeps nothing old",
    "maybe-reset": "{name} starts it afresh, which was not seen to happen",
    "replaces-others": "it takes the place of other tensors",
    "one-forward-pass": "it lasts for one forward pass",
    "heap-settles": "a heap that no kept blocks split up settles after a while",
    "loop-ended": "it was collected by a loop that has ended",
    "library-results": "it is the result of a library's loop that has ended",
    "library-cache": "it is the cache of a model, and lasts for one call of a library",
    "used-after-loop": "it is the result of a loop that has ended",
    "maybe-results": "it may be the result of a loop that has ended",
    "scoped": "it is held only while {name}() runs",
    "maybe-scoped": "it is held only until {name}() returns",
    "decoding": "it is the cache of one decoded sequence",
    "maybe-decoding": "it may be the cache of one decoded sequence",
    "awaits-backward": "a later backward() uses these graphs and frees them",
    "keeps-graph": "it keeps graphs that no backward() frees",
    "keeps-more": "each item keeps alive much more than it shows",
    "awaits-gc": "only the garbage collector can free it",
    "filled-device": "it held much of the device when memory ran out",
    "given-back-at-failure": "it had been given back when memory ran out",
    "no-holder": "a snapshot cannot show whether this loop is meant to collect it",
    "unscanned": "the scans saw too little to tell where",
    "workers-unscanned": "it was seen only from outside, so it may be a cache that fills",
    "stay-on-device": _IN_REPLICAS,
    "not-moved": ".to() misses them",
    "trained-on-one-gpu": f"they train well on one GPU, but {_IN_REPLICAS}",
    "untrained": f"the optimizer neither trains them nor clears their .grad, and {_OVERLOOKED}",
    "not-among-parameters": "they get gradients, but are not among its parameters(), and "
    + _OVERLOOKED,
    "overlooked": _OVERLOOKED,
}


# What would settle undecided growth.
_LONGER = "Run it for longer to see whether it goes on."
_WITH_SOURCE = "Read the trace where the program's source is, to see whether this is meant."
_SETTLES: dict[ReasonId, str] = {
    "capacity-beside": _WITH_SOURCE,
    "maybe-results": _WITH_SOURCE,
    "may-follow-input": "Run it on inputs of one size to see whether it goes on.",
    "maybe-decoding": "It is no leak if each new sequence starts with an empty cache.",
    "maybe-capped": "It is no leak if that many fit.",
    "maybe-reset": "It is no leak if what it gains until then fits.",
    "maybe-scoped": "It is no leak if no call can be much longer than this one.",
    "may-be-repeated": "It is no leak if no round can be much longer than these.",
    "no-holder": "",
    "unscanned": "Run it for longer, or with --full.",
    "workers-unscanned": "",
}

_FOR_RESULTS = (
    "None is needed for this input, but it grows with the number of items. If more must fit, "
    "reduce each or write it to disk as it comes."
)


def word_reason(reason: Reason) -> str:
    return REASONS[reason.id].format(**vars(reason))


def _summary(seen: Observation) -> str:
    excess = seen.imbalance.categories if seen.imbalance else {}
    is_over = any(reason.id in ("levelled-off", "paused") for reason in seen.reasons)
    is_over |= seen.outcome == "expected" and seen.reasons[0].id not in ("bounded", "capped")
    summary = SUMMARIES[seen.subject].format(
        device=seen.device,
        size=size(seen.bytes),
        total=f"{size(seen.bytes)} {'in all' if is_over else 'so far'}",
        grows="grew" if is_over else "grows",
        rate=size(seen.bytes_per_step or 0),
        count=seen.count,
        tensors=seen.unregistered,
        imbalance=seen.imbalance,
        excess=", ".join(f"{name} +{size(count)}" for name, count in excess.items()),
    )
    if seen.outcome in ("leak", "slow"):
        quoted = [one for one in seen.reasons if one.id in ("bound-too-high", "with-each-model")]
        return "; ".join([summary, *map(word_reason, quoted)])
    joint = ": " if seen.unregistered else ", but "
    return summary + joint + word_reason(seen.reasons[0]) if seen.reasons else summary


def _fix(candidate: Candidate) -> str:
    seen, fix = candidate.observation, word_fix(candidate.fix)
    if seen.outcome == "expected":
        if not fix and seen.reasons[0].id in ("used-after-loop", "loop-ended"):
            return _FOR_RESULTS
        return (
            f"None is needed while it fits. To save the memory: {fix}" if fix else "None is needed."
        )
    settles = _SETTLES.get(seen.reasons[0].id, _LONGER) if seen.outcome == "undecided" else ""
    return f"{settles} If it is a leak: {fix}" if settles and seen.holder else settles or fix


def word_finding(candidate: Candidate) -> Finding:
    seen = candidate.observation
    details = holder_details(seen.holder) if seen.holder and candidate.shows_path else ()
    parts = [part for part in dict.fromkeys(seen.parts) if part != candidate.finding.holder]
    return replace(
        candidate.finding,
        summary=_summary(seen),
        holder_details=(*details, *(f"and {part} grows with it" for part in parts[:3])),
        fix=_fix(candidate),
        reasons=tuple(Evidence(reason.id, word_reason(reason)) for reason in seen.reasons),
    )
