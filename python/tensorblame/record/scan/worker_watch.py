"""Tells whether the private memory of worker processes has grown enough to be worth a scan."""

from collections.abc import Mapping

from tensorblame.record.system import host
from tensorblame.units import MIB

_DRIFT = 2 * MIB  # a fork takes this much of its parent's pages merely by running


class WorkerWatch:
    def __init__(self) -> None:
        self._first: dict[str, int] = {}  # by process id, as the first scan that saw it found it

    def _has_news(self, sizes: Mapping[str, int]) -> bool:
        first = self._first
        return any(pid not in first or size > first[pid] + _DRIFT for pid, size in sizes.items())

    def have_grown(self) -> bool:
        """A worker that no scan has seen counts too."""
        return self._has_news(host.read_workers().private_bytes)

    def scanned(self, sizes: Mapping[str, int]) -> bool:
        """Returns the same for the sizes that a scan has read."""
        has_news = self._has_news(sizes)
        self._first = {pid: self._first.get(pid, size) for pid, size in sizes.items()}
        return has_news

    @property
    def has_any(self) -> bool:
        return bool(self._first)
