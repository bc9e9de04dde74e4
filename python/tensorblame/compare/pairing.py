"""Pairs the things of an old run with those of a new one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
Key = Callable[[T], Hashable]  # it gives None for a thing that it does not apply to


def groups(olds: Iterable[T], news: Iterable[T], key: Key[T]) -> Iterator[tuple[list[T], list[T]]]:
    """Those that share a key, where both sides have some. Each keeps its order."""
    found: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, things in enumerate((olds, news)):
        for thing in things:
            found[key(thing)][side].append(thing)
    return (group for value, group in found.items() if value is not None and all(group))


class Pairing(Generic[T]):
    """Each thing gets at most one partner, and keeps it. No two things may be equal."""

    def __init__(self) -> None:
        self.partner: dict[T, T] = {}  # both ways

    def unpaired(self, things: Iterable[T]) -> list[T]:
        return [thing for thing in things if thing not in self.partner]

    def groups(
        self, olds: Iterable[T], news: Iterable[T], key: Key[T]
    ) -> Iterator[tuple[list[T], list[T]]]:
        return groups(self.unpaired(olds), self.unpaired(news), key)

    def in_order(self, olds: Iterable[T], news: Iterable[T]) -> None:
        for old, new in zip(self.unpaired(olds), self.unpaired(news), strict=False):
            self.partner[old], self.partner[new] = new, old

    def by(self, olds: Sequence[T], news: Sequence[T], *keys: Key[T]) -> None:
        """Pairs what shares any key, the first first. The later ones, then order, break ties."""
        for index, key in enumerate(keys, 1):
            for group in self.groups(olds, news, key):
                if max(map(len, group)) > 1:
                    self.by(*group, *keys[index:])
                self.in_order(*group)
