"""Shares out each site's memory among the holders that the scans found."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tensorblame.analysis.holders.holder_path import HolderPath
from tensorblame.analysis.holders.paths import Key
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks.earlier import EarlierSite
from tensorblame.leaks.thresholds import PASSER_BY, STILL_THERE
from tensorblame.model.scan import EdgeKind

Held = dict[Key, tuple[int, int]]  # bytes and blocks, by path


@dataclass
class Attribution:
    holder: HolderPath
    parts: dict[int, float] = field(default_factory=dict)  # its share of each site
    gain: int = 0  # of the path that stands for it


def _claim(run: RunIndex, holder: HolderPath, blocks: int) -> tuple[bool, bool, bool]:
    """A weaker one only has the latest of what a stronger one keeps: one block beside a container,
    a library's function beside the program, and a plain local beside an object's attribute."""
    is_many = blocks > 1 or holder.piles_up
    is_local = holder.root.via is EdgeKind.FRAME and holder.level == 1
    return is_many, not run.belongs_to_library(holder), is_many or not is_local


def _gains(
    run: RunIndex, site: int, by_scan: dict[int, Held]
) -> Iterator[tuple[HolderPath | None, int]]:
    """In the scan that saw most of the site, against the earlier ones that saw clearly less."""
    sizes = {index: sum(size for size, _ in held.values()) for index, held in by_scan.items()}
    # The scan at the end finds the user's variables gone, and the memory under odder names.
    running = [index for index in sizes if run.views[index].scan.moment != "exit"]
    best = max(running or sizes, key=lambda index: (sizes[index], index))
    if sizes[best] * 4 < max(sizes.values()):  # in a large heap, only that one may have seen it
        best = max(sizes, key=sizes.__getitem__)
    smaller = [at for at in sizes if at < best and sizes[at] < sizes[best] * STILL_THERE]
    unheld = run.views[best].unheld[site]
    yield None, unheld - (run.views[max(smaller, default=0)].unheld[site] if best else 0)
    gains = []
    for key, (size, blocks) in by_scan[best].items():
        # A path may be missing from one scan, in which its memory had another name.
        before = [by_scan[at][key][0] for at in smaller if key in by_scan[at]]
        if (gain := size - min(before, default=0)) > 0:
            holder = run.growing_holder(key, best)
            gains.append((_claim(run, holder, blocks), holder, gain))
    strongest = max((claim for claim, _, _ in gains), default=None)
    yield from ((holder, gain) for claim, holder, gain in gains if claim == strongest)


def attribute(run: RunIndex, units: Mapping[int, tuple[int, ...]]) -> list[Attribution]:
    """Each site goes with the others of its unit. What no holder has may not be held at all."""
    held: dict[tuple[int, ...], dict[int, Held]] = defaultdict(lambda: defaultdict(dict))
    for index, view in enumerate(run.views):
        for path in view.paths:
            for site, size, blocks, _ in path.leaf.shares:
                if site in units:
                    by_path = held[units[site]][index]
                    size_so_far, blocks_so_far = by_path.get(path.key, (0, 0))
                    by_path[path.key] = size_so_far + size, blocks_so_far + blocks

    found: dict[Key, Attribution] = {}
    for unit, by_scan in held.items():
        gains: Counter[Key | None] = Counter()
        for holder, gain in _gains(run, unit[0], by_scan):
            gains[holder.cause if holder else None] += gain
            if holder and gain > (one := found.setdefault(holder.cause, Attribution(holder))).gain:
                one.holder, one.gain = holder, gain
        least = max(gains.values()) * PASSER_BY
        kept = {cause: gain for cause, gain in gains.items() if gain > least}
        for cause in filter(None, kept):
            found[cause].parts.update(dict.fromkeys(unit, kept[cause] / sum(kept.values())))

    for site in (
        site for site in run.timeline.by_site if run.trace.sites[site].is_before_recording
    ):
        earlier = EarlierSite(run, site)
        for cause, one in found.items():
            one.parts.pop(site, None)
            if one.parts and (share := earlier.share_of(cause)):
                one.parts[site] = share

    # What autocast has cast has no Python object at all, and goes with what it was cast from.
    if cached := next((one for one in found.values() if one.holder.is_in_autocast_cache), None):
        for site in units.keys() & {site for view in run.views for site in view.unheld}:
            others = (one.parts.get(site, 0) for one in found.values() if one is not cached)
            cached.parts[site] = 1 - sum(others)
    return [one for one in found.values() if one.parts]
