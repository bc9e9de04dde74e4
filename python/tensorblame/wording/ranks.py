"""Many ranks and processes in few words, and what sets one apart."""

import itertools
from collections.abc import Iterable, Sequence

from tensorblame.model.diagnosis import Process
from tensorblame.model.ranks import Difference, DifferenceCode
from tensorblame.units import counted, size

_MOST_SPANS, _MOST_IDS = 12, 4

OWN_COPY = "Each worker fills its own copy, which the main process never sees."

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


def _with_ids(one: str, many: str, processes: Sequence[Process], unlisted: int) -> list[str]:
    count, ids = len(processes) + unlisted, sorted(process.pid or 0 for process in processes)
    if count == 1 == len(ids):
        return [f"{one} {ids[0]}"]
    if count <= _MOST_IDS and not unlisted:
        return [f"{many} {', '.join(map(str, ids))}"] if count else []
    return [f"{count:,} {many}"]


def process_names(processes: Sequence[Process], unlisted: int = 0) -> str:
    """As in `ranks 0, 1 and DataLoader worker 4242`. The unlisted are taken to be like the last."""
    ranks = {process.rank for process in processes if process.rank is not None}
    rest = [process for process in processes if process.rank is None]
    roots = [process for process in rest if process.role not in ("child", "worker")]
    workers = [process for process in rest if process.role == "worker"]
    children = [process for process in rest if process.role == "child"]
    are_workers = bool(workers and not children)
    names = ["the main process"] if len(roots) == 1 and len(processes) + unlisted > 1 else []
    if not names and roots:
        names = [", ".join(root.file or "the main process" for root in roots[:_MOST_IDS])]
    names += [rank_names(ranks)] if ranks else []
    names += _with_ids("process", "processes", children, 0 if are_workers else unlisted)
    names += _with_ids("DataLoader worker", "DataLoader workers", workers, unlisted * are_workers)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
