"""Folds siblings that become ever more, whatever their names, into one group in all scans of a run.

One scan cannot tell six adapters from the six fields of a record. Only their number over time does.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from tensorblame.model.scan import EdgeKind, Group, Hop, Scan, merge_namesakes, without_numbers

_FEWEST_RISES, _FEWEST_SIBLINGS = 2, 5
_LARGEST_RECORD = 8  # a scan names the items of a tuple up to this size, and those of a larger dict


@dataclass
class _Branch:
    scan: int
    group: Group
    weight: int  # with all that is under it
    children: list["_Branch"] = field(default_factory=list)


def _roots(number: int, scan: Scan) -> list[_Branch]:
    branches = [_Branch(number, group, group.weight) for group in scan.groups]
    for branch in reversed(branches):
        if branch.group.parent >= 0:
            branches[branch.group.parent].children.append(branch)
            branches[branch.group.parent].weight += branch.weight
    return [branch for branch in branches if branch.group.parent < 0]


def _by_name(branches: Iterable[_Branch]) -> list[list[_Branch]]:
    places = defaultdict(list)
    for branch in branches:
        places[branch.group.hop.key].append(branch)
    return list(places.values())


def _by_scan(amounts: Iterable[tuple[int, int]]) -> Counter[int]:
    totals: Counter[int] = Counter()
    for scan, amount in amounts:
        totals[scan] += amount
    return totals


def _keeps_rising(amounts: Iterable[float]) -> bool:
    highs = pairwise(accumulate(amounts, max))
    return sum(after >= before + 1 for before, after in highs) >= _FEWEST_RISES


def _common_name(hop: Hop) -> str | None:
    """What it would be called as one of many."""
    if hop.via in (EdgeKind.KEY, EdgeKind.INDEX):
        return "*"
    stem = without_numbers(hop.text) if hop.via is EdgeKind.ATTRIBUTE else ""
    return stem if "*" in stem else None


def _outgrown(owners: list[_Branch], children: list[_Branch]) -> Iterator[_Branch]:
    """Items that had names until their container became too large for that."""
    large = {o.scan for o in owners if o.group.items > _LARGEST_RECORD * o.group.members}
    for via in (EdgeKind.KEY, EdgeKind.INDEX):
        items = [child for child in children if child.group.hop.via is via]
        named = {item.scan for item in items if item.group.hop.text != "*"}
        if named and any(item.scan > max(named) and item.scan in large for item in items):
            yield from items


def _multiplying(owners: list[_Branch], children: list[_Branch]) -> Iterator[_Branch]:
    """Like siblings whose number keeps rising. One that itself keeps growing keeps its name."""
    families = defaultdict(list)
    for child in children:
        if name := _common_name(hop := child.group.hop):
            families[hop.via, hop.type, name].append(child)
    owner_counts = _by_scan((owner.scan, owner.group.members) for owner in owners)
    for (_, _, name), family in families.items():
        counts = _by_scan((child.scan, child.group.members) for child in family)
        sizes = [counts[scan] / owner_counts[scan] for scan in sorted(owner_counts)]
        if max(sizes) < _FEWEST_SIBLINGS or not _keeps_rising(sizes):
            continue
        weights = [
            (place, _by_scan((child.scan, child.weight) for child in place))
            for place in _by_name(family)
        ]
        steady = [
            (place, min(by_scan))
            for place, by_scan in weights
            if not _keeps_rising(by_scan[scan] for scan in sorted(by_scan))
        ]
        # A name that was there from the start is no part of the rise, unless it is numbered alike.
        if name != "*" or any(first_scan > min(counts) for _, first_scan in steady):
            yield from (child for place, _ in steady for child in place)


def _rename_under(owners: list[_Branch], renamed: set[int]) -> None:
    """The owners are what will be one group in each scan. Adds the scans that it changes."""
    children = [child for owner in owners for child in owner.children]
    if len(_by_name(children)) > 1:
        for child in [*_outgrown(owners, children), *_multiplying(owners, children)]:
            hop = child.group.hop
            child.group.hop = replace(hop, text=_common_name(hop) or hop.text)
            renamed.add(child.scan)
    for place in _by_name(children):
        _rename_under(place, renamed)


def fold_populations(scans: list[Scan]) -> None:
    """Edits the scans, which are given oldest first."""
    renamed: set[int] = set()
    for place in _by_name(root for each in enumerate(scans) for root in _roots(*each)):
        _rename_under(place, renamed)
    for number in renamed:
        scans[number].groups = merge_namesakes(scans[number].groups)
