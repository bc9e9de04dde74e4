"""Memory by step, in bars of characters."""

from bisect import bisect_left
from collections.abc import Sequence

from rich.text import Text

from tensorblame.live.watch.look import Curve
from tensorblame.units import size

_EIGHTHS, _PLAIN_EIGHTHS = " ▁▂▃▄▅▆▇█░", " ___#####."  # the last is for peaks
_AXIS_WIDTH = 11


def _spans(steps: Sequence[int], width: int) -> list[slice]:
    """The samples of each column. All columns have as many steps, though old samples are fewer."""
    count = steps[-1] - steps[0] + 1
    edges = [steps[0] + count * column // width for column in range(width + 1)]
    starts = [min(bisect_left(steps, edge), len(steps) - 1) for edge in edges]
    ends = [*starts[1:-1], len(steps)]
    return [slice(start, max(end, start + 1)) for start, end in zip(starts, ends, strict=False)]


def chart(
    curve: Curve, steps: Sequence[int], width: int, height: int, *, plain: bool
) -> list[Text]:
    """That many rows, from zero up to the highest peak. A column's bar is the least that stayed
    at the end of its steps, and the shade above it their peak."""
    glyphs = _PLAIN_EIGHTHS if plain else _EIGHTHS
    spans = _spans(steps, max(width - _AXIS_WIDTH, 1))
    top = max(*curve.peaks, 1)
    scale = height * 8 / top
    bars = [(round(min(curve.floors[at]) * scale), max(curve.peaks[at]) * scale) for at in spans]
    rows = []
    for row in reversed(range(height)):
        label = size(top) if row == height - 1 else "" if row else "0"
        line = Text(f"{label:>{_AXIS_WIDTH - 1}} ")
        for floor, peak in bars:
            eighths = min(max(floor - row * 8, 0), 8)
            if eighths or peak < row * 8 + 4:
                line.append(glyphs[eighths], "cyan")
            else:
                line.append(glyphs[-1], "dim")
        rows.append(line)
    return rows


def axis(steps: Sequence[int], width: int) -> Text:
    first, last = f"{'':{_AXIS_WIDTH}}step {steps[0]:,}", f"step {steps[-1]:,}"
    return Text(first + last.rjust(width - len(first)), "dim")
