"""How tensorblame tells the user that something is wrong."""

import contextlib
import sys


class TensorblameError(Exception):
    """Bad input or misuse. The message names the cause and is fit to show as it is."""


def encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def say(text: str) -> None:
    """Write to stderr, whatever state the program has left it in."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(encodable(text, getattr(sys.stderr, "encoding", None)) + "\n")
        sys.stderr.flush()
