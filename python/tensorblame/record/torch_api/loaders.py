"""The workers of a DataLoader."""

import functools
from collections.abc import Callable
from typing import Any

from torch.utils.data import get_worker_info
from torch.utils.data._utils import fetch

_listeners: list[Callable[[], object]] = []


def own_worker() -> object | None:
    """What describes this process, if it is a worker. It leads to the data set."""
    return get_worker_info()


def _tell_before(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> object:
        if get_worker_info():
            _listeners[0]()
        return original(*args, **kwargs)

    return wrapper


def before_workers_batch(listener: Callable[[], object]) -> None:
    """It replaces any earlier listener, such as the parent's in a fork."""
    if not _listeners:
        for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
            fetcher.fetch = _tell_before(fetcher.fetch)  # type: ignore[method-assign]
    _listeners[:] = [listener]
