"""Whose code a file is."""

from collections.abc import Iterable
from enum import IntEnum


class Origin(IntEnum):
    USER = 0
    LIBRARY = 1
    INTERNAL = 2  # a library whose loops are never the program's steps


def is_users(file: str, rules: Iterable[tuple[str, int]]) -> bool:
    matches = (origin for prefix, origin in rules if file.startswith(prefix))
    return next(matches, Origin.USER) == Origin.USER
