"""The summary and the details of a post-mortem."""

from collections.abc import Iterator

from tensorblame.analysis.lines import file_and_line
from tensorblame.model.diagnosis import OutOfMemory
from tensorblame.oom.causes import Basis
from tensorblame.oom.postmortem import PostMortem
from tensorblame.oom.state import OomState
from tensorblame.units import size
from tensorblame.wording.remedies import word_remedy

_LONGEST_MESSAGE, _MOST_CATEGORIES = 200, 4
_IN_CACHE = "{size} is free inside PyTorch's cache, but in blocks "

SUMMARIES: dict[Basis, str] = {
    "grew": "memory grew {other_size} a step, to {size}",
    "unused": "{size} is held that this step does not use",
    "over device": "one tensor alone does not fit the {size} that there is",
    "over reachable": "one tensor alone does not fit the {size} that this process could get",
    "address space": "this process reached its {size} of address space",
    "host full": "the host had no memory left to give",
    "capped": "this process is capped at {size}",
    "maybe capped": "it was refused though {size} was free, as under a cap",
    "driver refused": "the driver refused though {size} was free",
    "elsewhere": "{size} is in use outside PyTorch's allocator",
    "small blocks": _IN_CACHE + "of at most {other_size}",
    "unmapped blocks": _IN_CACHE + "too small",
    "does not fit": "the step does not fit, and its largest part is {category}",
    "outside allocator": "the error came from outside PyTorch's allocator",
    "no device": "no device was seen to run out in this process",
    "not worked out": "it could not be worked out",
}


def _figures(state: OomState) -> Iterator[str]:
    usage = state.usage
    largest = list(state.composition.categories.items())[:_MOST_CATEGORIES]
    parts = ", ".join(f"{name} {size(count)}" for name, count in largest)
    yield f"tensors {size(state.live)} of {size(usage.total)}: {parts or 'none'}"
    if state.device != "cpu":
        facts = [f"cached {size(state.cached)}"]
        facts += [f"largest block {size(usage.largest_free_block)}"] * state.has_block_map
        facts += [f"free {size(usage.free)}"] if usage.free is not None else []
        if usage.used_by_others:
            facts.append(f"other processes {size(usage.used_by_others)}")
        yield ", ".join(facts)


def _details(found: PostMortem) -> Iterator[str]:
    if at := found.requested_at:
        module = f"  (in {at.module})" if at.module else ""
        yield f"requested at {file_and_line(at)}  {at.source or f'in {at.function}'}{module}"
    else:
        yield f"the error: {found.failure.message[:_LONGEST_MESSAGE]}"
    if found.state:
        yield from _figures(found.state)
    if named := [f"{entry.name} {size(entry.bytes)}" for entry in found.largest_holders]:
        yield f"largest holders: {', '.join(named)}"


def word_post_mortem(found: PostMortem) -> OutOfMemory:
    state, verdict = found.state, found.verdict
    summary = SUMMARIES[verdict.basis].format(
        size=size(verdict.amount),
        other_size=size(verdict.other_amount),
        category=next(iter(state.composition.categories if state else ()), "tensors"),
    )
    return OutOfMemory(
        device=state.device if state else None,
        requested_bytes=state.request if state else None,
        cause=verdict.cause,
        summary=summary,
        details=tuple(_details(found)),
        advice=tuple(map(word_remedy, verdict.advice)),
    )
