"""Source files, which a trace refers to but does not hold."""

import copy
import os
import zlib

from tensorblame.redact.source import redacted_lines

_LARGEST_SOURCE = 4 << 20


def read_source(file: str) -> bytes | None:
    try:
        # A trace from elsewhere could name a pipe or a device.
        if not os.path.isfile(file) or os.path.getsize(file) > _LARGEST_SOURCE:
            return None
        with open(file, "rb") as source:
            return source.read()
    except (OSError, ValueError):
        return None


def fingerprint(file: str) -> int | None:
    content = read_source(file)
    return None if content is None else zlib.crc32(content)


class Sources:
    """Gives a file only if it is still what ran, since its lines may have moved otherwise."""

    def __init__(self, fingerprints: dict[str, int], texts: dict[str, str] | None = None) -> None:
        """`texts` has code that is in no file, such as a notebook's cells."""
        self._fingerprints = fingerprints
        self._contents: dict[str, bytes | None] = {
            name: text.encode("utf-8", "replace") for name, text in (texts or {}).items()
        }
        self.files = list(dict.fromkeys([*fingerprints, *self._contents]))
        self.may_quote = True

    def unquoted(self) -> "Sources":
        """The same files to reason on, of which a report shows nothing."""
        sources = copy.copy(self)
        sources.may_quote = False
        return sources

    def content(self, file: str) -> bytes | None:
        """Whole, so never for a report to show."""
        if file not in self._contents:
            content = read_source(file) if file in self._fingerprints else None
            unchanged = content is not None and zlib.crc32(content) == self._fingerprints[file]
            self._contents[file] = content if unchanged else None
        return self._contents[file]

    def lines(self, file: str) -> tuple[str, ...]:
        """As a report may quote them. Empty if it may not."""
        content = self.content(file) if self.may_quote else None
        return redacted_lines(content) if content else ()

    def line(self, file: str, number: int) -> str | None:
        lines = self.lines(file)
        return lines[number - 1].strip() if 0 < number <= len(lines) else None
