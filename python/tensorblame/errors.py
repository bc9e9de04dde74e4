"""How tensorblame tells the user that something is wrong."""

import contextlib
import sys


class TensorblameError(Exception):
    """Bad input or misuse. The message names the cause and is fit to show as it is."""


class NestingError(TensorblameError):
    """A second recording was asked for."""


def encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def printable(text: str) -> str:
    """Names and keys come from the user's program, and must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write_to_stderr(text: str) -> None:
    """In one piece, as other processes may share it, and whatever state the program left it in."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(encodable(text, getattr(sys.stderr, "encoding", None)))
        sys.stderr.flush()


def say(line: str) -> None:
    write_to_stderr(f"{printable(line)}\n")
