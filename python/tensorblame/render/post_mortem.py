"""The rows of a post-mortem. The page shows the same."""

from collections.abc import Iterator, Sequence

from tensorblame.model.diagnosis import OutOfMemory, Part, StepInput
from tensorblame.render.peak import tensor_lines
from tensorblame.render.terminal import Row, field
from tensorblame.units import size

_MOST_INPUTS = 3


def headline(oom: OutOfMemory, whose: str = "") -> str:
    request = "" if oom.requested_bytes is None else f"{size(oom.requested_bytes)} refused"
    device = f"on {oom.device}" if oom.device else ""
    parts = (
        f"{request} {device}".strip(),
        f"in step {oom.step:,}" if oom.step else "",
        whose and f"on {whose}",
    )
    return ", ".join(filter(None, parts))


def _input(given: StepInput) -> str:
    text = f"{given.name} {list(given.shape)} {given.dtype}"
    if given.largest_before is None:
        return text
    if given.largest_before == given.shape:
        return f"{text}, as before"
    return f"{text}; the largest before was {list(given.largest_before)}"


def _sum(parts: Sequence[Part], words: str) -> str:
    total = sum(part.bytes for part in parts)
    shown = (f"{part.name} {size(part.bytes)}" for part in parts if part.bytes * 100 >= total)
    return f"{size(total)} {words}: {', '.join(shown)}"


def facts(oom: OutOfMemory) -> list[tuple[str, list[str]]]:
    """Each label with its lines, for what is known."""
    fixed = "at any batch" if oom.fixed_bytes is not None else "or more at any batch"
    # Of a refused tensor that has only a size and the user's line, the rows above have said all.
    refused = [one for one in oom.largest[:1] if one.shape or one.module or one.model_line]
    rows = {
        "input": [_input(given) for given in oom.inputs[:_MOST_INPUTS]],
        "fixed": [_sum(oom.fixed_parts, fixed)] if oom.fixed_parts else [],
        "scales": [_sum(oom.batch_parts, "so far with the batch")] if oom.batch_parts else [],
        "largest": list(tensor_lines([*refused, *oom.largest[1:]])),
    }
    return [(label, lines) for label, lines in rows.items() if lines]


def post_mortem_rows(oom: OutOfMemory, whose: str = "") -> Iterator[Row]:
    yield Row("OUT OF MEMORY  ", headline(oom, whose), "bad")
    yield from field("cause", f"{oom.cause}: {oom.summary}", *oom.details, style="label")
    for label, lines in facts(oom):
        yield from field(label, *lines, style="label")
    yield from field("advice", *oom.advice, style="label", bullet="- ")
