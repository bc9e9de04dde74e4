"""Undoes what encodings, terminals and launchers do to a log's lines.

Every message sought is ASCII, so no encoding has to be guessed. UTF-8, GBK and the like keep
ASCII as it is, and UTF-16 is ASCII with NULs between. Dropping the NULs and the bytes above 127
reads them all, even in a file that one shell began and another appended to. The one exception, a
shell's translated "Killed", is put into English first.

A line may be wrapped anywhere, even inside a number, so messages are matched in *squeezed* text,
which has no spaces, line ends or quotes.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorblame.explain.repeats import masked, without_variation
from tensorblame.explain.shells import with_plain_kills

_NOT_ASCII = bytes(range(128, 256))
_NOT_SQUEEZED = bytes(range(33)) + b"\"'`\\\x7f" + _NOT_ASCII
_LONGEST_LINE = 16 << 10
_LONGEST_RECORD = 2000  # a longer line is several records that have lost their line ends

# Colour and cursor codes: raw, escaped in JSON or a repr, or as syslog and pagers show them.
# A pattern that begins with fixed bytes is several times faster than one for them all.
_ESCAPES = (b"\x1b", rb"\u001b", rb"\u001B", rb"\x1b", rb"\033", b"#033", b"^[")
_TERMINAL_CODES = {
    has_digits: {
        escape: re.compile(re.escape(escape) + rb"\[[0-9;?]{0,40}[A-Za-z]")
        for escape in (_ESCAPES if has_digits else map(without_variation, _ESCAPES))
    }
    for has_digits in (True, False)
}
_COLOUR_WITHOUT_ESCAPE = re.compile(r"\[[0-9;]{1,20}m")
_ESCAPED_LINE_END = re.compile(r"\\\\{0,7}[rn]")
_ESCAPED_CHARACTER = re.compile(r"\\u00(?:00|27|a0)|\\x00|&#(?:39|x27);|&quot;|&nbsp;")
_PROGRESS_BAR = re.compile(
    r"(?:^[\w /\[\]-]{1,40}:)? {0,3}\d{1,3}%\|[^|]{0,400}\|[^\[]{0,40}\[[^\]]{0,300}\]"
)
_PREFIXES = re.compile(
    r"""(?: \s{0,100} (?:
        \[ (?!Errno|WinError) [^\]]{0,100} \] (?:<std(?:out|err)>)? :?  # [rank0]:, most timestamps
      | \( [^()]{0,60} (?:pid=\d+|raylet) [^()]{0,60} \)           # Ray, vLLM
      | [A-Z][a-z]{2}\s+\d\d?\s[\d:]{8}\s[\w.-]+\s[\w.-]+ (?:\[\d+\])? :\s  # syslog
      | (?:\d{4}[-/]\d\d[-/]\d\d[T\s] | \d\d[-/]\d\d(?:[-/]\d{2,4})?\s | [IWEF]\d{4}\s
           | [A-Z][a-z]{2}\s+\d\d?\s)?
        \d\d:\d\d:\d\d (?:[.,]\d+)? (?:Z|[+-]\d\d:?\d\d)? :?
      | (?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL) \b :?
      | (?:\d+\s)? [\w./]{1,80}\.py:\d+ \]                         # glog
      | std(?:out|err)\s[FP]\s                                     # Kubernetes
      | (?:[a-z][\w.-]{0,60})? \d :\s                              # pdsh
      | \d{1,6} :\s                                                # srun --label
      | [a-z][\w.-]{0,60}\d \s+ \|                                 # docker compose
      | [>|] | -\s | E\s{3}                                        # quotes, separators, pytest
    )){0,12}""",
    re.VERBOSE,
)
_WRITER = re.compile(
    r"\[(?:rank ?|default)\d+\]|\[\d+,\d+\]<|pid=\d+|^\s*(?:[a-z][\w.-]*)?\d+(?=: |\s+\|)"
)
_RANK = re.compile(r"\[rank ?(\d+)\]")
_SOURCE_CODE = re.compile(
    r"""[\s"]*(?:-*>\s*)?(?:\d+\s*)?(?:(?:if|elif|except|raise|assert|return)\s|print\(|\#\s)"""
    r"""|[\s"]*(?:-*>\s*)?\d+\s+f?["']"""  # a string, among a notebook's numbered lines
)
# NCCL logs its fatal errors at the level WARN.
_WARNING = re.compile(r"(?<!NCCL )(?<![\w/.-])(?:\w*Warning:|(?i:warn(?:ing)?)(?![\w/.-]))")
_WARNING_LEVEL = re.compile(r"\bW\d{4}\s|\[W\d{0,4}\s")  # glog's and c10's
_CARRYING_ON = re.compile(
    r"(?<![\w/.-])(?:retry(?:ing)?|skipping|recover(?:ing|ed)?|falling back)(?![\w/=-]|\.\w)", re.I
)
_GIVING_UP = re.compile(
    r"\b(?:not|cannot|(?:unable|failed) to|no|after|last) (?:retry|recover)|\bgiving up|\bfatal",
    re.I,
)
_RAISED = re.compile(r"\s*[\w.]{0,80}(?:Error|Exception)(?:\(\w+\))?:")


class LogLine(NamedTuple):
    prefixes: str
    body: str
    squeezed: str  # the body
    writer: str  # which process wrote it, by its prefix; empty if that does not say

    @property
    def rank(self) -> str | None:
        found = _RANK.search(self.prefixes)
        return found[1] if found else None

    @property
    def is_source_code(self) -> bool:
        return bool(_SOURCE_CODE.match(self.body))

    @property
    def is_warning(self) -> bool:
        """Whether its writer meant to carry on. An exception's own advice does not count."""
        if len(self.body) > _LONGEST_RECORD or _GIVING_UP.search(self.body):
            return False
        if _WARNING.search(self.prefixes) or _WARNING_LEVEL.search(self.prefixes):
            return True
        if _RAISED.match(self.body):
            return False
        return bool(_WARNING.search(self.body) or _CARRYING_ON.search(self.body))


def squeeze(text: bytes) -> bytes:
    return text.translate(None, _NOT_SQUEEZED)


def without_terminal_codes(text: bytes, *, has_digits: bool = True) -> bytes:
    for escape, code in _TERMINAL_CODES[has_digits].items():
        if escape[:1] in text:
            text = code.sub(b"", text)
    return text


def blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines without NULs. An endless line is broken, as if it had been wrapped."""
    rest = b""
    for chunk in chunks:
        text = rest + chunk.replace(b"\0", b"")
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - end > _LONGEST_LINE:
            end = text.rfind(b" ", -_LONGEST_LINE) + 1 or len(text)
        rest = text[end:]
        if end:
            yield text[:end]
    yield rest


def as_text(block: bytes) -> str:
    return with_plain_kills(without_terminal_codes(block)).translate(None, _NOT_ASCII).decode()


class _Layout(NamedTuple):
    """Of all lines that differ only in their digits."""

    prefixes: slice
    writer: list[slice]
    body: list[slice]  # around any progress bars


def _layout(line: str) -> _Layout | None:
    """None if it says nothing."""
    prefixes = _PREFIXES.match(line)
    assert prefixes  # it matches the empty string
    start = prefixes.end()
    bars = _PROGRESS_BAR.finditer(line[start:]) if "%|" in line else ()
    edges = [start, *(start + edge for bar in bars for edge in bar.span()), len(line)]
    body = list(map(slice, edges[::2], edges[1::2]))
    if not any(squeeze(line[part].encode()) for part in body):
        return None
    writer = [slice(*part.span()) for part in _WRITER.finditer(prefixes[0])]
    return _Layout(slice(start), writer, body)


def lines(block: str) -> Iterator[LogLine]:
    block = _COLOUR_WITHOUT_ESCAPE.sub("", block).replace("\r", "\n")
    if "\\" in block or "&" in block:
        block = _ESCAPED_LINE_END.sub("\n", _ESCAPED_CHARACTER.sub("", block))
    forms = masked(block.encode()).decode().split("\n")
    layouts = {form: _layout(form) for form in set(forms)}
    for text, layout in zip(block.split("\n"), map(layouts.get, forms), strict=True):
        if layout:
            prefixes, by, parts = layout
            body = text[parts[0]] if len(parts) == 1 else "".join([text[part] for part in parts])
            writer = " ".join(map(text.__getitem__, by)).strip() if by else ""
            squeezed = body.encode().translate(None, _NOT_SQUEEZED).decode()
            yield LogLine(text[prefixes], body, squeezed, writer)
