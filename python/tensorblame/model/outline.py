"""The outline of a source file: enough to know its statements again once the file has changed."""

import hashlib
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorblame.redact.lexing import split

OUTLINE_PREFIX = "outline/"

_ROW = struct.Struct("<IHIHH")
_MOST_LINES = 0xFFFF  # of one statement
# A word that touches a quote is a prefix, or else part of a string that was misread.
_LITERAL = re.compile(r"""(?<!\w)(?:\w*"\w*|\.?\d[\w.]*(?:(?<=[eE])[-+]\d+)?)""")
_TOKEN = re.compile(r"\\\n|\n|\w+|\S")
_LAYOUT = frozenset("(),")  # what a formatter adds and drops


class Statement(NamedTuple):
    """No literal or comment goes into a digest, so not even a right guess at one can be checked."""

    line: int
    height: int  # in lines
    text: int  # a digest of its names and operators
    form: int  # the same without the names of variables
    head: int  # of what it assigns to, or else calls


@dataclass(frozen=True)
class OutlineNote:
    file: str
    statements: str  # packed, in base 64


def _digest(tokens: Sequence[str], length: int) -> int:
    content = " ".join(token for token in tokens if token not in _LAYOUT).encode()
    return int.from_bytes(hashlib.sha256(content).digest()[:length], "little")


def _form(tokens: list[str]) -> list[str]:
    return [
        "_" if token.isidentifier() and before != "." and after != "(" else token
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)
    ]


def _statement(first: int, last: int, tokens: list[str]) -> Statement:
    end = next((at for at, token in enumerate(tokens) if at and token in "=("), len(tokens))
    digests = _digest(tokens, 4), _digest(_form(tokens), 2), _digest(tokens[:end], 2)
    return Statement(first, min(last - first + 1, _MOST_LINES), *digests)


def _without_literals(source: str) -> str:
    parts = split(source)
    parts[1::2] = (
        "" if part[0] == "#" else '"' + "\\\n" * part.count("\n") for part in parts[1::2]
    )
    return _LITERAL.sub("0", "".join(parts))


def outline_of(content: bytes) -> Iterator[Statement]:
    """It does not parse, so it is quick, and takes any version of Python."""
    source = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    tokens: list[str] = []
    first, line, depth = 1, 1, 0
    for match in _TOKEN.finditer(_without_literals(source) + "\n"):
        token = match[0]
        if token == "\n" and tokens and depth <= 0:
            yield _statement(first, line, tokens)
            tokens, depth = [], 0
        if token[-1] == "\n":
            line += 1
        elif token != "0" or tokens[-1:] != ["0"]:  # a long string may be written in parts
            first = first if tokens else line
            depth += (token in "([{") - (token in ")]}")
            tokens.append(token)


def packed(statements: Sequence[Statement]) -> bytes:
    return b"".join(_ROW.pack(*statement) for statement in statements)


def unpacked(content: bytes) -> list[Statement]:
    whole = content[: len(content) - len(content) % _ROW.size]
    return sorted(map(Statement._make, _ROW.iter_unpack(whole)))
