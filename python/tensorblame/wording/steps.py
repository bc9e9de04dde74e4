"""What was counted as a step."""

from collections.abc import Sequence

from tensorblame.analysis.overview import StepSource
from tensorblame.model.trace import StepKind

_NAMES = {StepKind.MARK: "marks", StepKind.OPTIMIZER: "optimizer steps"}


def _name(source: StepSource) -> str:
    name = _NAMES.get(source.kind) or (
        f"passes through {source.loop}" if source.loop else "loop passes"
    )
    return name if source.steps is None else f"{source.steps:,} {name}"


def word_step_source(sources: Sequence[StepSource]) -> str | None:
    return " and ".join(map(_name, sources)) or None
