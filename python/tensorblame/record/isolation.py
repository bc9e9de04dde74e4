"""Shields our entry points from the caller's stack depth and from torch.compile."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensorblame.record.torch_api import dynamo

P = ParamSpec("P")
R = TypeVar("R")

_FRAMES_NEEDED = 400  # imports take the most


def isolated(function: Callable[P, R]) -> Callable[P, R]:
    """The function works however near the recursion limit it is called, and is never compiled."""

    @functools.wraps(function)
    @dynamo.never_compiled
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        limit = sys.getrecursionlimit()
        extra = _FRAMES_NEEDED if limit < 1 << 30 else 0  # it is a C int
        sys.setrecursionlimit(limit)  # raises now, if it could not be put back at this depth
        sys.setrecursionlimit(limit + extra)
        set_frame_handler = dynamo.set_frame_handler
        handler = set_frame_handler(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_frame_handler(handler)
            sys.setrecursionlimit(sys.getrecursionlimit() - extra)

    return call
