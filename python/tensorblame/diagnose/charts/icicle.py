"""The tensors of one moment as a tree."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorblame.diagnose.charts.labels import NO_HOLDER, Grouping, Label, Labeller, others
from tensorblame.diagnose.evidence import Evidence
from tensorblame.trace.model import tensor_space
from tensorblame.trace.scan import Scan

_THINNEST_NODE = 0.004  # of the whole
_MOST_CHILDREN = 24

_Branch = tuple[list[Label], int]


class Node(NamedTuple):
    label: Label
    parent: int  # an index among the nodes, or -1
    bytes: int  # with those of its children


@dataclass(frozen=True)
class Icicle:
    bytes: int
    trees: dict[Grouping, list[Node]]


def _grow(nodes: list[Node], parent: int, branches: list[_Branch], least: float) -> None:
    below: dict[Label, list[_Branch]] = defaultdict(list)
    sizes: Counter[Label] = Counter()
    for labels, count in branches:
        if labels:
            below[labels[0]].append((labels[1:], count))
            sizes[labels[0]] += count
    kept = [entry for entry in sizes.most_common(_MOST_CHILDREN) if entry[1] >= least]
    if len(sizes) == len(kept) + 1:
        kept = sizes.most_common()
    for label, count in kept:
        nodes.append(Node(label, parent, count))
        _grow(nodes, len(nodes) - 1, below[label], least)
    if rest := len(sizes) - len(kept):
        nodes.append(Node(others(rest), parent, sizes.total() - sum(count for _, count in kept)))


def _branches(
    labeller: Labeller, grouping: Grouping, site: int, count: int, scan: int, at_peak: bool
) -> Iterator[_Branch]:
    place = [labeller.line(site), *labeller.module(site)]
    if grouping == "holder":
        for holder, held in labeller.holders(site, count, scan):
            if holder is NO_HOLDER:
                for category, part in labeller.categories(site, held, at_peak=at_peak):
                    yield [category._replace(detail=NO_HOLDER.text), *place], part
            else:
                yield [holder, *place], held
    elif grouping == "category":
        for category, part in labeller.categories(site, count, at_peak=at_peak):
            yield [category, *place], part
    else:
        yield [*labeller.stack(site), *labeller.module(site)], count


def _icicle(
    labeller: Labeller, amounts: Mapping[int, int], scans: list[Scan], at_peak: bool
) -> Icicle | None:
    total = sum(amounts.values())
    if not total:
        return None
    scan = _most_alike(scans, amounts)
    trees: dict[Grouping, list[Node]] = {"holder": []} if scans else {}
    trees |= {"stack": [], "category": []}
    for grouping, nodes in trees.items():
        branches = [
            branch
            for site, count in amounts.items()
            if count
            for branch in _branches(labeller, grouping, site, count, scan, at_peak)
        ]
        _grow(nodes, -1, branches, total * _THINNEST_NODE)
    return Icicle(total, trees)


def _most_alike(scans: list[Scan], amounts: Mapping[int, int]) -> int:
    """The number of the scan that saw most of these bytes. The scan at exit sees them through
    tracebacks rather than variables, so it comes last."""

    def likeness(number: int) -> tuple[bool, int, int]:
        seen: Counter[int] = Counter()
        for group in scans[number].groups:
            for share in group.shares:
                seen[share.site] += share.bytes
        shared = sum(min(count, amounts.get(site, 0)) for site, count in seen.items())
        return scans[number].moment != "exit", shared, number

    return max(range(len(scans)), key=likeness, default=0)


def icicle(evidence: Evidence, labeller: Labeller, device: str, *, at_peak: bool) -> Icicle | None:
    """At the peak, or else at the last refusal."""
    space = tensor_space(device)
    amounts = {
        index: site.bytes_at_peak if at_peak else site.bytes_at_refusal
        for index, site in enumerate(evidence.trace.sites)
        if site.space == space
    }
    return _icicle(labeller, amounts, evidence.trace.scans, at_peak)
