"""Source as a report may quote it: with no comment, and only the literals that are harmless."""

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from itertools import accumulate

from tensorblame.redact.lexing import Credentials
from tensorblame.redact.literals import (
    CONTEXT,
    is_harmless_anywhere,
    is_harmless_number,
    is_harmless_string,
    string_value,
)

_COMMENT = re.compile(r"[ \t]*#[^\n]*")
_FORMATTED = ("JoinedStr", "TemplateStr")


def parse(source: str | bytes) -> ast.Module | None:
    """None if it is not Python that this interpreter can read."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _literals(tree: ast.AST) -> Iterator[ast.expr]:
    """The outermost ones, in no order."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            if type(node.value) in (str, bytes, int, float, complex):
                yield node
        elif isinstance(node, ast.expr) and type(node).__name__ in _FORMATTED:
            yield node
        else:
            pending += ast.iter_child_nodes(node)


def _shown(node: ast.expr, literal: str, before: str, after: str, *, is_credential: bool) -> str:
    """It has as many lines as the literal."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float | complex):
        return literal if not is_credential and is_harmless_number(literal, node.value) else "..."
    if breaks := "\n" * literal.count("\n"):
        return f'"""...{breaks}"""'
    value = string_value(literal)
    is_harmless = not is_credential and is_harmless_string(value, before, after)
    return literal if is_harmless or is_harmless_anywhere(value, before) else '"..."'


def redact_code(code: str) -> str | None:
    """Each line keeps its number. None if its literals cannot be told for sure."""
    if (tree := parse(code)) is None:
        return None
    content = code.encode("utf-8", "replace")  # which the columns count in
    starts = [0, 0, *accumulate(len(line) + 1 for line in content.split(b"\n"))]
    parts: list[str] = []
    done, before = 0, ""
    credentials = Credentials(content.decode("latin-1"))  # one character for each byte

    def text(start: int, end: int | None) -> str:
        return content[start:end].decode("utf-8", "replace")

    for node in sorted(_literals(tree), key=lambda node: (node.lineno, node.col_offset)):
        start = starts[node.lineno] + node.col_offset
        end = starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        between = _COMMENT.sub("", text(done, start))
        before = (before + between)[-CONTEXT:]
        shown = _shown(
            node,
            text(start, end),
            before,
            text(end, end + CONTEXT),
            is_credential=start in credentials,
        )
        parts += (between, shown)
        done, before = end, before + shown
    parts.append(_COMMENT.sub("", text(done, None)))
    # Some releases of Python misplace a string that follows text which is not ASCII.
    has_stray_quote = any(quote in between for between in parts[::2] for quote in "\"'")
    return None if has_stray_quote else "".join(parts)


@functools.lru_cache(maxsize=32)  # the ranks of a job share their files
def redacted_lines(content: bytes) -> tuple[str, ...]:
    """Empty if the file cannot be quoted."""
    try:
        code = redact_code(decode_source(content))
    except (SyntaxError, ValueError, LookupError):
        return ()
    return tuple(code.removesuffix("\n").split("\n")) if code else ()
