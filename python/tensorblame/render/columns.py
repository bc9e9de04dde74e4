"""Fits text into a terminal's columns. textwrap counts characters, and some take two or none."""

import functools
import re
from collections.abc import Callable, Iterator

from tensorblame.errors import printable

WIDTH = 80

_WORD = re.compile(r"( *)((?:[^ ]|(?<=\d) (?=[KMGT]iB|B\b|step))+)")  # an amount keeps its unit
_JOINT = re.compile(r"(?=[.\[/])")


@functools.cache
def _measurer() -> Callable[[str], int]:
    """wcwidth is slow to import, and most reports are ASCII."""
    try:
        from wcwidth import wcswidth
    except Exception:  # the program's own secrets.py, say, hides a module that it needs
        return lambda text: 2 * len(text) - sum(map(str.isascii, text))
    return wcswidth


def width(text: str) -> int:
    """The columns that `text` takes."""
    return len(text) if text.isascii() else _measurer()(printable(text))  # or it would give -1


def shortened(text: str, room: int) -> str:
    text = printable(text)
    if width(text) <= room:
        return text
    text = text[:room]
    while text and width(text) > room - 3:
        text = text[:-1]
    return f"{text}..."


def _pieces(word: str, room: int) -> Iterator[str]:
    """A path too long for a line is broken between its parts where it can be."""
    for part in [word] if width(word) <= room else filter(None, _JOINT.split(word)):
        yield from [part] if width(part) <= room else part


def wrapped(label: str, text: str) -> list[str]:
    """The label starts the first line, and the others are indented as far."""
    label = printable(label)
    room = WIDTH - width(label)
    lines: list[str] = []
    for gap, word in _WORD.findall(printable(text)):
        for index, piece in enumerate(_pieces(word, room)):
            joined = f"{''.join(lines[-1:])}{'' if index else gap}{piece}"
            if width(joined) <= room:
                lines[-1:] = [joined]
            else:
                lines.append(piece)
    return [(" " * width(label) if index else label) + line for index, line in enumerate(lines)]
