"""Finds where messages begin in squeezed text."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from enum import Flag, auto

from tensorblame.explain.figures import with_placeholders
from tensorblame.explain.keywords import KeywordSieve
from tensorblame.explain.templates import Template
from tensorblame.model.log import Message

_NEAR = 200  # squeezed characters


class Only(Flag):
    """Conditions for words that also occur in prose, or inside other messages."""

    ANYWHERE = 0
    AT_LINE_START = auto()
    RAISED = auto()  # at the start of a line, or after a colon or bracket
    AT_LINE_END = auto()
    AT_CLAUSE_END = auto()  # at the end of a line, or before a comma or bracket
    ALONE = auto()  # with no other message near, which would say more


@dataclass(frozen=True)
class Opening:
    template: Template
    source: Message | Callable[[str], Message]  # a function gets the text from the words on
    only: Only

    @functools.cached_property
    def conditions(self) -> tuple[Only, ...]:
        """Each by itself. Asking a flag is slow."""
        return tuple(condition for condition in Only if condition & self.only)

    def read(self, found: re.Match[str], end: int) -> Message:
        if isinstance(self.source, Message):
            return with_placeholders(self.source, found.groupdict())
        return self.source(found.string[found.start() : end])


Found = tuple[re.Match[str], Opening]


def _ends_in_doubtful_number(found: re.Match[str], line_starts: Set[int]) -> bool:
    """A number that goes on is another number, and the next line may begin with digits."""
    text, end = found.string, found.end()
    if not text[end - 1].isdigit():
        return False
    if text[end : end + 1].isdigit() and end not in line_starts:
        return True
    if found.lastgroup is None or found.end(found.lastgroup) != end:
        return False
    return not line_starts.isdisjoint(range(found.start(found.lastgroup) + 1, end))


def _is_in_place(found: re.Match[str], opening: Opening, line_starts: Set[int]) -> bool:
    text, (start, end) = found.string, found.span()
    at_start, at_end = start in line_starts, end in line_starts
    for condition in opening.conditions:
        if (
            (condition is Only.AT_LINE_START and not at_start)
            or (condition is Only.RAISED and not (at_start or text[start - 1] in ":(]"))
            or (condition is Only.AT_LINE_END and not at_end)
            or (condition is Only.AT_CLAUSE_END and not (at_end or text[end] in ",)}"))
        ):
            return False
    return not _ends_in_doubtful_number(found, line_starts)


def _without_overlaps(candidates: Sequence[Found]) -> Iterator[Found]:
    """Of two that start at the same place, the earlier in `candidates` wins."""
    taken = 0
    for found, opening in sorted(candidates, key=lambda candidate: candidate[0].start()):
        if found.start() >= taken:
            taken = found.end()
            yield found, opening


class OpeningFinder:
    def __init__(self, openings: Sequence[Opening]) -> None:
        self._openings = [(opening.template.keyword, opening) for opening in openings]
        self.keywords = frozenset(keyword for keyword, _ in self._openings)
        self._sieve = KeywordSieve(self.keywords)

    def find(self, text: str, line_starts: Set[int]) -> list[Found]:
        """In order and without overlaps. `line_starts` includes the length of the text."""
        present = self._sieve.candidates(text.encode())
        candidates = [
            (found, opening)
            for keyword, opening in self._openings
            if keyword in present
            for found in opening.template.pattern.finditer(text)
            if _is_in_place(found, opening, line_starts)
        ]
        covered = bytearray(len(text) + _NEAR)
        for found, opening in candidates:
            if Only.ALONE not in opening.conditions:
                start, end = max(found.start() - _NEAR, 0), found.end() + _NEAR
                covered[start:end] = b"\1" * (end - start)
        return list(
            _without_overlaps(
                [
                    (found, opening)
                    for found, opening in candidates
                    if Only.ALONE not in opening.conditions or not covered[found.start()]
                ]
            )
        )
