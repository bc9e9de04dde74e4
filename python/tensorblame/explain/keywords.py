"""Searches text for hundreds of keywords at once, in a time that hardly depends on their number."""

from collections.abc import Iterable

from tensorblame.explain.cleaning import squeeze, without_terminal_codes
from tensorblame.explain.repeats import (
    distinct_pieces,
    is_repetitive,
    separator_for,
    without_variation,
)

_WORD = 8  # bytes
_STRIDE = 4


class KeywordIndex:
    """Looks up the 8-byte word at every fourth offset of a text.

    A keyword of 11 bytes or more covers one of those wherever it stands, so it needs to be sought
    only if the text has one of its words. A shorter one is always sought, unless it holds another.
    """

    def __init__(self, keywords: Iterable[bytes]) -> None:
        self._short: dict[bytes, list[bytes]] = {}  # by the shortest keyword in each
        self._by_word: dict[int, list[bytes]] = {}
        for keyword in sorted(set(keywords), key=len):
            if len(keyword) < _WORD + _STRIDE - 1:
                core = next((short for short in self._short if short in keyword), keyword)
                self._short.setdefault(core, []).append(keyword)
                continue
            for start in range(_STRIDE):
                self._by_word.setdefault(_words(keyword, start)[0], []).append(keyword)
        self._words = frozenset(self._by_word)

    def found_in(self, text: bytes) -> set[bytes]:
        candidates = {
            keyword for core, group in self._short.items() if core in text for keyword in group
        }
        for start in range(0, _WORD, _STRIDE):
            for word in self._words.intersection(_words(text, start)):
                candidates.update(self._by_word[word])
        return {keyword for keyword in candidates if keyword in text}


class KeywordSieve:
    """Tells which keywords a text may hold once it is cleaned, by a look at its distinct pieces.

    The longest part of a keyword that has no separator lies within one piece.
    """

    def __init__(self, keywords: Iterable[bytes]) -> None:
        self._keywords = frozenset(keywords)
        self._plain_index = KeywordIndex(self._keywords)
        self._by_separator: dict[bytes, tuple[KeywordIndex, dict[bytes, list[bytes]]]] = {}

    def _index(self, separator: bytes) -> tuple[KeywordIndex, dict[bytes, list[bytes]]]:
        if separator not in self._by_separator:
            by_part: dict[bytes, list[bytes]] = {}
            for keyword in self._keywords:
                part = max(without_variation(keyword).split(separator), key=len)
                by_part.setdefault(part, []).append(keyword)
            self._by_separator[separator] = KeywordIndex(by_part), by_part
        return self._by_separator[separator]

    def candidates(self, text: bytes) -> set[bytes]:
        separator = separator_for(text)
        if not is_repetitive(text, separator):
            return self._plain_index.found_in(squeeze(without_terminal_codes(text)))
        index, by_part = self._index(separator)
        pieces = distinct_pieces(text, separator)
        # Without its digits, other text can look like a terminal's code.
        if (plain := without_terminal_codes(pieces, has_digits=False)) != pieces:
            pieces += plain
        return {keyword for part in index.found_in(squeeze(pieces)) for keyword in by_part[part]}


def _words(text: bytes, start: int) -> memoryview:
    rest = memoryview(text)[start:]
    return rest[: len(rest) - len(rest) % _WORD].cast("Q")
