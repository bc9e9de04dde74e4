"""What a trace says of its sites' categories, in a form that the core applies to later peaks."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tensorblame.analysis.composition import Composer
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.trace import Trace

_RULE = struct.Struct("=3Q")  # `struct rule` in src/binding/metering.c
_ALL = 1 << 63


class CategoryRules(NamedTuple):
    names: list[str]  # by the numbers in the rules
    by_site: list[bytes]


def _limits(composer: Composer, site: int) -> Iterator[tuple[str, int, bool]]:
    """Each category with its limit, and whether what backward has freed raises that."""
    least, most = composer.limits(site, 0), composer.limits(site, _ALL)
    for (name, low), (_, high) in zip(least, most, strict=True):
        if high:
            yield name, int(min(low, _ALL)), high > low
        if low >= _ALL:
            return


def category_rules(trace: Trace) -> CategoryRules:
    composer = RunIndex(trace).composer
    numbers: dict[str, int] = {}

    alike: dict[bytes, bytes] = {}  # most sites share their rules, and need no object of their own

    def packed(site: int) -> bytes:
        rules = b"".join(
            _RULE.pack(numbers.setdefault(name, len(numbers)), limit, takes_freed)
            for name, limit, takes_freed in _limits(composer, site)
        )
        return alike.setdefault(rules, rules)

    sites = enumerate(trace.sites)
    by_site = [packed(index) if site.space.holds_tensors else b"" for index, site in sites]
    return CategoryRules(list(numbers), by_site)
