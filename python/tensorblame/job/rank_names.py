"""Many ranks in few words."""

import itertools
from collections.abc import Iterable, Sequence

_MOST_SPANS = 12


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
