"""Gives the holders in a partial walk their share of the blocks that it did not come to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tensorblame.model.scan import Group, Share

# Neighbours that are views of one block make an estimate too low, by up to the length of a run.
_MOST_CORRECTION = 8


class Sampled(NamedTuple):
    """A share of a group, and an estimate of the like bytes in the items that were left out."""

    group: Group
    share: Share
    unseen_bytes: int


def add_shares(sampled: Iterable[Sampled], unreached: Mapping[int, int]) -> Counter[int]:
    """Adds each share to its group, and returns the bytes that were added for each site.

    `unreached` has exact bytes by site, which correct the estimates. Any other site keeps its own.
    """
    by_site: dict[int, list[Sampled]] = defaultdict(list)
    for entry in sampled:
        by_site[entry.share.site].append(entry)
    added: Counter[int] = Counter()
    for site, entries in by_site.items():
        estimate = sum(entry.unseen_bytes for entry in entries)
        left = added[site] = min(unreached.get(site, estimate), estimate * _MOST_CORRECTION)
        for group, share, unseen in entries:
            extra = left * unseen // estimate if unseen else 0
            left, estimate = left - extra, estimate - unseen
            total = share.bytes + extra
            blocks = round(share.blocks * total / share.bytes)
            group.shares.append(share._replace(bytes=total, blocks=blocks))
    return added
