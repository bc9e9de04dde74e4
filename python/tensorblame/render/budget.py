"""The messages of a test whose peak is over its budget, or unknown."""

from collections.abc import Sequence

from tensorblame.analysis.budget import Usage
from tensorblame.analysis.lines import file_and_line
from tensorblame.model.diagnosis import Composition
from tensorblame.model.limits import Limit
from tensorblame.render.columns import WIDTH, shortened
from tensorblame.render.peak import tensor_lines
from tensorblame.render.terminal import LABEL_WIDTH, Row, field, plain
from tensorblame.units import size
from tensorblame.wording.limits import word_limit

_MOST_ROWS = 4
_SMALLEST_SHARE = 0.02  # of the peak


def render_excess(usage: Usage, limit: int, peak: Composition, *, counts_earlier: bool) -> str:
    what = "peak at" if counts_earlier else "rise by"
    excess = f"{size(usage.bytes - limit)} more than the {size(limit)} allowed"
    rows = [Row("OVER BUDGET  ", f"tensors on {usage.device} {what} {size(usage.bytes)}, {excess}")]
    least = usage.bytes * _SMALLEST_SHARE
    parts = (f"{name} {size(count)}" for name, count in peak.categories.items() if count >= least)
    rows += field("at peak", ", ".join(parts))
    lines = [
        f"{size(at.bytes)}  {file_and_line(at)}  {at.source or f'in {at.function}'}"
        for at in peak.lines[:_MOST_ROWS]
        if at.bytes >= least
    ]
    rows += field("lines", *(shortened(line, WIDTH - LABEL_WIDTH) for line in lines))
    tensors = [tensor for tensor in peak.tensors[:_MOST_ROWS] if tensor.bytes >= least]
    rows += field("largest", *tensor_lines(tensors))
    if usage.earlier >= least:
        counted = (
            "count: count_existing=False leaves them out" if counts_earlier else "are left out"
        )
        rows += field(
            "existing", f"{size(usage.earlier)} were there before the first step, and {counted}."
        )
    return plain([rows])


def render_unknown(usage: Usage | None, limit: int, doubts: Sequence[Limit]) -> str:
    reasons = [*map(word_limit, doubts)]
    if usage and usage.refused:
        reasons.append(f"A request for {size(usage.refused)} was refused, so the step needed more.")
    reasons = reasons or [
        "The step allocated no tensor on the CPU or a CUDA device of this process."
    ]
    return " ".join([f"It is unknown whether the peak stays within {size(limit)}.", *reasons])
