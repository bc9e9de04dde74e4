"""Finds the strings, comments and credentials in source. It is quick, and does not parse."""

import re
from bisect import bisect_right

_STRING = r"""
    Q(?:
        QQ [^Q\\]* (?: (?: \\. | Q(?!QQ) ) [^Q\\]* )* (?: QQQ | \Z )
        # From Python 3.12, the fields of an f-string may use its own quotes.
      | (?<=[fF]Q) (?: \{ [^{}\n]* \} | \\. | [^Q\\\n] )* Q?
      | [^Q\\\n]* (?: \\. [^Q\\\n]* )* Q? )
"""
_NOT_CODE = re.compile(
    "(" + "|".join([r"\#[^\n]*", *(_STRING.replace("Q", quote) for quote in "\"'")]) + ")",
    re.VERBOSE | re.DOTALL,
)
# A name that ends in such a word, and is being given or compared with a value. In lower case,
# `token` and `key` alone are the field's own words.
_CREDENTIAL = re.compile(
    r"""(?: (?: (?<![A-Za-z]) | (?<=[a-z])(?=[A-Z]) )
            (?i: pin | pass(?:wd|word|code|phrase)? | pwd? | secret | otp | cvv | auth
               | cred(?:ential)? | (?:api|access|secret|private)_?key
               | (?:api|access|auth|bearer|hf|hub)_?token ) [sS]?
          | (?<![A-Za-z]) (?: TOKEN | KEY ) S? )
        ["'\]]* [ \t]* (?: :[ \t]*[\w\[\], |]+(?==) )? (?: [=!]?= | :(?![ \t]*[\r\n#]) )""",
    re.VERBOSE,
)
_STRUCTURE = re.compile(r"[(\[{]|[)\]}]|,|(?<!\\)\n")


def split(source: str) -> list[str]:
    """Code at the even indexes, and between them comments and strings."""
    return _NOT_CODE.split(source)


def _end_of_value(code: str, start: int) -> int:
    depth = 0
    for mark in _STRUCTURE.finditer(code, start):
        if mark[0] in "([{":
            depth += 1
        elif depth == 0:
            return mark.start()
        elif mark[0] in ")]}":
            depth -= 1
    return len(code)


class Credentials:
    """Where the source gives a value to a name such as `password` or `API_KEYS`."""

    def __init__(self, source: str) -> None:
        self._bounds: list[int] = []  # the start and the end of each, in order
        code = ""
        for name in _CREDENTIAL.finditer(source):
            code = code or "".join(
                "_" * len(part) if index % 2 else part for index, part in enumerate(split(source))
            )
            is_code = code[name.end() - 1] != "_"
            if is_code and name.end() not in self:
                self._bounds += (name.end(), _end_of_value(code, name.end()))

    def __contains__(self, offset: int) -> bool:
        return bisect_right(self._bounds, offset) % 2 == 1
