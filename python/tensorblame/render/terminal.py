"""Suits a text report to the stream that it is printed on."""

import os
import re
from typing import TextIO

from tensorblame.errors import encodable
from tensorblame.render.columns import WIDTH, width, wrapped

_BOLD, _RED, _GREEN, _YELLOW = "1", "1;31", "1;32", "1;33"
_STYLES = {
    r"^(OUT OF MEMORY|LEAK|HELD|MODEL)(?=  |$)": _RED,
    r"^(OK)(?=  )": _GREEN,
    r"^(UNKNOWN|NOTE|RANKS)(?=  )": _YELLOW,
    r"(?<=^  )(held by|fix|cause|advice)(?=  )": _BOLD,
}


def is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (OSError, ValueError, AttributeError):  # closed, or the program's own stand-in
        return False


def _refitted(line: str) -> list[str]:
    """Escaping what the stream cannot encode makes a line longer."""
    text = line.lstrip()
    return [line] if width(line) <= WIDTH else wrapped(line.removesuffix(text), text)


def for_stream(report: str, stream: TextIO | None) -> str:
    lines = encodable(report, getattr(stream, "encoding", None)).split("\n")
    report = "".join(f"{part}\n" for line in lines for part in _refitted(line))
    if is_terminal(stream) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        for words, style in _STYLES.items():
            report = re.sub(words, f"\x1b[{style}m\\1\x1b[0m", report, flags=re.MULTILINE)
    return report
