"""Many ranks in few words, and what sets one apart."""

import itertools
from collections.abc import Iterable, Sequence

from tensorblame.model.ranks import Difference, DifferenceCode
from tensorblame.units import counted, size

_MOST_SPANS = 12

SENTENCES: dict[DifferenceCode, str] = {
    "damaged": "has a trace that is cut off or damaged",
    "ran-out": "ran out of memory",
    "error": "ended with an error",
    "killed": "was killed",
    "running": "is still running",
    "leak": "has a leak{where}",
    "problem": "has a problem{where}",
    "peak": "peaks at {size}, against a median of {median_size}",
    "steps": "made {steps}, against a median of {median:,}",
}


def word_difference(difference: Difference) -> str:
    return SENTENCES[difference.code].format(
        where=f" in {difference.holder}" if difference.holder else "",
        size=size(difference.own),
        median_size=size(difference.median),
        steps=counted(difference.own, "step"),
        median=difference.median,
    )


def span_names(spans: Sequence[range]) -> str:
    names = []
    for span in spans[:_MOST_SPANS]:
        names += [f"{span[0]}-{span[-1]}"] if len(span) > 2 else [str(rank) for rank in span]
    rest = sum(map(len, spans[_MOST_SPANS:]))
    noun = "rank" if sum(map(len, spans)) == 1 else "ranks"
    return f"{noun} {', '.join(names)}" + (f" and {rest:,} more" if rest else "")


def rank_names(ranks: Iterable[int]) -> str:
    """As in `rank 3` and `ranks 0-2, 5`."""
    spans = []
    for _, run in itertools.groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]):
        members = [rank for _, rank in run]
        spans.append(range(members[0], members[-1] + 1))
    return span_names(spans)
