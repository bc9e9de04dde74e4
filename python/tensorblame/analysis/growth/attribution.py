"""Shares out the growth of sites among the holders that scans found."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorblame.analysis.growth.by_site import Growth
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView, growing_holder
from tensorblame.analysis.holders.paths import Key
from tensorblame.analysis.run_index import RunIndex

# A holder with less than this of a site's growth is taken for a passer-by, such as a variable
# that still has the latest item.
_SMALLEST_PART = 0.2
_MOST_OVERLAP = 0.8  # two scans that saw nearly the same say little about what grows


@dataclass
class Attribution:
    holder: HolderPath | None  # None for what no scan explains
    parts: dict[int, float] = field(default_factory=dict)  # its fraction of each site's growth


def _held(view: ScanView | None, sites: Mapping[int, Growth]) -> Counter[tuple[Key, int]]:
    held: Counter[tuple[Key, int]] = Counter()
    counts_for = {part: site for site in sites for part in sites[site].summed_sites or [site]}
    for path in view.paths if view else ():
        for site, size, _, _ in path.leaf.shares:
            if site in counts_for:
                held[path.key, counts_for[site]] += size
    return held


def _choose_scans(
    run: RunIndex, sites: Mapping[int, Growth], start: int
) -> tuple[ScanView | None, ScanView | None]:
    """The scan that sees most of the growth, and an earlier one that saw some of it."""
    views = [view for view in run.views if run.timeline.index_at(view.scan) >= start]
    sizes = [_held(view, sites).total() for view in views]
    if not any(sizes):
        return None, None
    # The scan at the end finds the user's variables gone, and the memory under odder names.
    running = [index for index, view in enumerate(views) if view.scan.moment != "exit"]
    best = max(running or range(len(views)), key=lambda index: (sizes[index], index))
    if sizes[best] * 4 < max(sizes):
        best = sizes.index(max(sizes))
    earlier = [index for index in range(best) if 0 < sizes[index] < sizes[best] * _MOST_OVERLAP]
    return views[best], views[earlier[-1]] if earlier else None


def attribute_growth(run: RunIndex, sites: Mapping[int, Growth], start: int) -> list[Attribution]:
    """`start` is the sample at which the sites began to grow."""
    view, earlier = _choose_scans(run, sites, start)
    if view is None:
        return [Attribution(None, dict.fromkeys(sites, 1.0))]
    gains = _held(view, sites)
    gains.subtract(_held(earlier, sites))
    unheld = view.scan.without_holder()
    unheld.subtract(earlier.scan.without_holder() if earlier else {})

    gain_by_path: Counter[Key] = Counter()
    for (key, _), gain in gains.items():
        gain_by_path[key] += gain
    paths = {path.key: path for path in view.paths}
    attributions: dict[Key | None, Attribution] = {None: Attribution(None)}
    causes: dict[Key, Key] = {}
    for key, _ in gain_by_path.most_common():
        if key in paths:
            holder = growing_holder(paths[key], view, earlier)
            causes[key] = holder.cause
            attributions.setdefault(holder.cause, Attribution(holder))

    # What autocast has cast has no Python object at all, and goes with what it was cast from.
    cached = (
        cause for cause, b in attributions.items() if b.holder and b.holder.is_in_autocast_cache
    )
    unseen = next(cached, None)

    by_site: dict[int, Counter[Key | None]] = defaultdict(Counter)
    for (key, site), gain in gains.items():
        if key in causes:
            by_site[site][causes[key]] += gain
    for site in sites:
        parts = by_site[site]
        parts[unseen] += unheld[site]
        # A running library function only borrows what one of the program's own holders has too.
        borrowers = [
            c for c in parts if (h := attributions[c].holder) and run.belongs_to_library(h)
        ]
        if any(gain > 0 for cause, gain in parts.items() if cause and cause not in borrowers):
            for cause in borrowers:
                del parts[cause]
        largest = max(parts.values())
        kept = {cause: gain for cause, gain in parts.items() if gain > largest * _SMALLEST_PART}
        for cause, gain in (kept or {None: 1}).items():
            attributions[cause].parts[site] = gain / (sum(kept.values()) or 1)
    return [attribution for attribution in attributions.values() if attribution.parts]
