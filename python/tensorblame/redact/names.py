"""The names that a file spells. It runs inside a pause, so it lexes and does not parse."""

import re
import string
from itertools import accumulate

from tensorblame.redact import lexing
from tensorblame.redact.literals import CONTEXT, is_name, string_value

_PUNCTUATION = string.punctuation.replace("_", "").encode()
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_DIGITS = re.compile(r"[0-9]+")
_LONGEST_LITERAL = 60


def _strings_used_as_names(
    parts: list[str], identifiers: set[bytes], credentials: lexing.Credentials
) -> set[str]:
    """The parts are code, and between them comments and strings."""
    found, ends = set(), list(accumulate(map(len, parts)))
    for index in range(1, len(parts), 2):
        literal = parts[index]
        if len(literal) > _LONGEST_LITERAL or " " in literal or literal[0] == "#":
            continue
        if ends[index - 1] in credentials:
            continue
        before, value = parts[index - 1][-CONTEXT:], literal[1:-1]
        if index > 1 and parts[index - 2][0] == "#":
            before = parts[index - 3][-CONTEXT:] + before
        if before.endswith("f"):
            before, value = before[:-1], string_value(f"f{literal}")
        is_new = value not in found and value.encode() not in identifiers
        if is_new and is_name(value, before, "".join(parts[index + 1 : index + 3])[:CONTEXT]):
            found.add(value)
    return found


class Names:
    """The identifiers of one file and the strings that it uses as names.

    They are kept as one string, which costs the program little memory and a scan one object.
    """

    def __init__(self, source: bytes) -> None:
        text = source.decode("utf-8-sig", "replace")
        parts = lexing.split(text)
        words = set(" ".join(parts[::2]).encode().translate(_TO_SPACES).split())
        words = {word for word in words if not word[:1].isdigit()}
        strings = _strings_used_as_names(parts, words, lexing.Credentials(text))
        names = " ".join([b" ".join(words).decode(), *strings])
        self._names = f" {names} {_DIGITS.sub('*', names)} "

    def __contains__(self, name: str) -> bool:
        """`layer1` is also found as `layer*`, which a scan folds it to."""
        return " " not in name and f" {name} " in self._names
