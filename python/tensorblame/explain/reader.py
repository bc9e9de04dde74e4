"""Finds the messages in a log of any size, in bounded memory."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator

from tensorblame.explain.cleaning import (
    LogLine,
    as_text,
    blocks,
    lines,
    squeeze,
    without_terminal_codes,
)
from tensorblame.explain.clues import FAR_CLUES, near_clues
from tensorblame.explain.forms import OPENINGS
from tensorblame.explain.keywords import KeywordSieve
from tensorblame.explain.openings import OpeningFinder
from tensorblame.model.log import Clue, Form, Log, LogMatch, Message

_FINDER = OpeningFinder(OPENINGS)
# Text that has none of these is passed over. The last two are for a message whose own is split.
_KEYWORDS = _FINDER.keywords | {b"Traceback", b"slurmstepd:error"}
_SIEVE = KeywordSieve(_KEYWORDS | {template.keyword for _, template in FAR_CLUES})
_LONGEST_MESSAGE = 6000  # squeezed; room for a clause on each of 150 processes
_CONTEXT = 32 << 10  # so much is read on each side of a keyword
_SEAM = 512  # holds the start of a keyword that goes on in the next block
_MOST_WRITERS = 256
_KEPT_OF_EACH_KIND = 8
_NEW_ERROR = re.compile(r"Traceback|(?:torch\.[\w.]{0,60}|Runtime)Error:")


class _Passage:
    """The recent lines of one process, joined, so that wrapped messages are whole again."""

    def __init__(self) -> None:
        self._lines: list[tuple[int, LogLine]] = []  # each with its position in the log
        self._length = 0
        self._searched = 0  # the messages that start before this offset have been reported

    def add(self, position: int, line: LogLine) -> list[LogMatch]:
        self._lines.append((position, line))
        self._length += len(line.squeezed)
        if self._length - self._searched < 4 * _LONGEST_MESSAGE:
            return []
        found = self.search(leave=_LONGEST_MESSAGE)  # a message at the end may go on
        dropped = 0
        while (length := len(self._lines[dropped][1].squeezed)) <= self._searched:
            self._searched -= length
            self._length -= length
            dropped += 1
        del self._lines[:dropped]
        return found

    def search(self, leave: int = 0) -> list[LogMatch]:
        squeezed = [line.squeezed for _, line in self._lines]
        text, starts = "".join(squeezed), [0, *itertools.accumulate(map(len, squeezed))]
        openings = _FINDER.find(text, set(starts))
        ends = [words.start() for words, _ in openings[1:]] + [len(text)]
        found = []
        searched = len(text) - leave
        for (words, opening), end in zip(openings, ends, strict=False):
            start = words.start()
            if not self._searched <= start < len(text) - leave:
                continue
            searched = max(searched, words.end())
            index = bisect.bisect_right(starts, start) - 1
            position, line = self._lines[index]
            position += start - starts[index]
            message = opening.read(words, min(end, start + _LONGEST_MESSAGE))
            if line.is_source_code and message.requested is None:
                continue  # a traceback shows code that tests for the error
            found.append(LogMatch(message, position, line.rank, line.is_warning))
        self._searched = searched
        return found


def _far_clues(squeezed: bytes, keywords: set[bytes], known: set[Clue]) -> list[Clue]:
    return [
        clue
        for clue, template in FAR_CLUES
        if clue not in known
        and template.keyword in keywords
        and template.pattern.search(squeezed.decode())
    ]


def _near_keywords(chunks: Iterable[bytes], clues: set[Clue]) -> Iterator[str | None]:
    """The text that may hold a message, with None where some has been passed over.

    A wrap and a prefix together can split a keyword, so both ends of a log are read regardless.
    """
    before = seam = b""
    still_wanted = _CONTEXT
    for block in blocks(chunks):
        searched = seam + block
        seam = searched[-_SEAM:]
        keywords = _SIEVE.candidates(searched)
        if keywords:
            squeezed = squeeze(without_terminal_codes(searched))
            keywords = {keyword for keyword in keywords if keyword in squeezed}
            clues.update(_far_clues(squeezed, keywords, clues))
        if not keywords.isdisjoint(_KEYWORDS):
            yield as_text(before + block)
            before, still_wanted = b"", _CONTEXT
        elif still_wanted > 0:
            yield as_text(block)
            still_wanted -= len(block)
        else:
            before = (before + block)[-_CONTEXT:]
            yield None
    yield as_text(before)


def _matches(chunks: Iterable[bytes], clues: set[Clue]) -> Iterator[LogMatch]:
    passages: dict[str, _Passage] = {}  # the one written to last comes last
    writer = ""
    position = 0
    for text in _near_keywords(chunks, clues):
        if text is None:
            while passages:
                yield from passages.popitem()[1].search()
            continue
        clues.update(near_clues(text, clues))
        for line in lines(text):
            # A terminal wraps a line without repeating its prefix.
            if line.writer or _NEW_ERROR.match(line.squeezed):
                writer = line.writer
            passage = passages.pop(writer) if writer in passages else _Passage()
            passages[writer] = passage
            if found := passage.add(position, line):
                yield from found
            position += len(line.squeezed)
            if len(passages) > _MOST_WRITERS:
                yield from passages.pop(next(iter(passages))).search()
    for passage in passages.values():
        yield from passage.search()


def read_log(chunks: Iterable[bytes]) -> Log:
    clues: set[Clue] = set()
    kinds: dict[tuple[Form, bool, bool], dict[Message, LogMatch]] = {}
    for match in _matches(chunks, clues):
        message = match.message
        kind = (message.form, match.is_warning, message.allocated is None)
        latest = kinds.setdefault(kind, {})
        if message not in latest or latest[message].position < match.position:
            latest[message] = match
        if len(latest) > _KEPT_OF_EACH_KIND:
            del latest[min(latest.values(), key=lambda kept: kept.position).message]
    kept = (match for latest in kinds.values() for match in latest.values())
    return Log(tuple(sorted(kept, key=lambda match: match.position)), frozenset(clues))
