"""How tensorblame tells the user that something is wrong."""

import contextlib
import os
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


def is_taken_over(stream: int) -> bool:
    """Whether the program closed that standard stream, and a file of its own got the number.

    Python's files are not inheritable, unless they were put there on purpose with dup2.
    """
    return os.name == "posix" and not os.get_inheritable(stream)


def write_to_stderr(text: str) -> None:
    """In one piece, as other processes may share it, and whatever state the program left it in."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if sys.stderr is sys.__stderr__ and is_taken_over(2):
            return
        sys.stderr.write(encodable(text, getattr(sys.stderr, "encoding", None)))
        sys.stderr.flush()


def say(line: str) -> None:
    write_to_stderr(f"{printable(line)}\n")
