"""The tensors of one moment as a tree."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.scan import Scan
from tensorblame.model.trace import tensor_space
from tensorblame.render.charts.labels import NO_HOLDER, Grouping, Label, Labeller, Split, others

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


class _Moment:
    """The peak, or else the last refusal."""

    def __init__(self, run: RunIndex, labeller: Labeller, device: str, at_peak: bool) -> None:
        self._sites, self._labeller, self._at_peak = run.trace.sites, labeller, at_peak
        space = tensor_space(device)
        self.amounts = {
            index: count
            for index, site in enumerate(self._sites)
            if site.space == space
            and (count := site.bytes_at_peak if at_peak else site.bytes_at_refusal)
        }
        own = None if at_peak else run.view_at_failure(run.trace.refusals[device])
        self._has_own_scan = own is not None
        scans = run.trace.scans
        self._scan = run.views.index(own) if own else _most_alike(scans, self.amounts)

    def _holders(self, site: int, count: int) -> Split:
        if self._has_own_scan:
            split = self._labeller.holders_seen(site, count, self._scan)
        else:  # one site makes both the gradients and the temporaries of a backward pass
            fleeting = self._sites[site].freed_by_backward if self._at_peak else 0
            split = self._labeller.holders(site, max(count - fleeting, 0), self._scan)
        held = [(holder, part) for holder, part in split if holder is not NO_HOLDER]
        rest = count - sum(part for _, part in held)
        return held + self._labeller.unheld(site, rest, at_peak=self._at_peak)

    def branches(self, grouping: Grouping) -> Iterator[_Branch]:
        labeller = self._labeller
        for site, count in self.amounts.items():
            if grouping == "stack":
                yield [*labeller.stack(site), *labeller.module(site)], count
                continue
            if grouping == "holder":
                split = self._holders(site, count)
            else:
                split = labeller.categories(site, count, at_peak=self._at_peak)
            for label, part in split:
                yield [label, labeller.line(site), *labeller.module(site)], part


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


def icicle(run: RunIndex, labeller: Labeller, device: str, *, at_peak: bool) -> Icicle | None:
    moment = _Moment(run, labeller, device, at_peak)
    if not (total := sum(moment.amounts.values())):
        return None
    trees: dict[Grouping, list[Node]] = {"holder": []} if run.trace.scans else {}
    trees |= {"stack": [], "category": []}
    for grouping, nodes in trees.items():
        _grow(nodes, -1, list(moment.branches(grouping)), total * _THINNEST_NODE)
    return Icicle(total, trees)
