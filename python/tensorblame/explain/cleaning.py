"""Undoes what encodings, terminals and launchers do to a log's lines.

Every message sought is ASCII, so no encoding has to be guessed. UTF-8, GBK and the like keep
ASCII as it is, and UTF-16 is ASCII with NULs between. Dropping the NULs and the bytes above 127
reads them all, even in a file that one shell began and another appended to.

A line may be wrapped anywhere, even inside a number, so messages are matched in *squeezed* text,
which has no spaces, line ends or quotes.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_NOT_ASCII = b"\0" + bytes(range(128, 256))
_NOT_SQUEEZED = bytes(range(33)) + b"\"'`\\\x7f"
_LONGEST_LINE = 16 << 10
_LONGEST_RECORD = 2000  # a longer line is several records that have lost their line ends

# Colour and cursor codes: raw, escaped in JSON or a repr, or as syslog and pagers show them.
_TERMINAL_CODE = re.compile(rb"(?:\x1b|\\u001[bB]|\\x1b|\\033|#033|\^\[)\[[0-9;?]{0,40}[A-Za-z]")
_TERMINAL_CODE_MARKS = (b"\x1b", b"\\", b"#033", b"^[")
_COLOUR_WITHOUT_ESCAPE = re.compile(r"\[[0-9;]{1,20}m")
_LINE_END = re.compile(r"[\r\n]|\\{1,8}[rn]")
_ESCAPED_CHARACTER = re.compile(r"\\u00(?:00|27|a0)|\\x00|&#(?:39|x27);|&quot;|&nbsp;")
_PROGRESS_BAR = re.compile(
    r"(?:^[\w /\[\]-]{1,40}:)? {0,3}\d{1,3}%\|[^|]{0,400}\|[^\[]{0,40}\[[^\]]{0,300}\]"
)
_PREFIXES = re.compile(
    r"""(?: \s{0,100} (?:
        \[ [^\]]{0,100} \] (?:<std(?:out|err)>)? :?                # [rank0]:, most timestamps
      | \( [^()]{0,60} pid=\d+ [^()]{0,60} \)                      # Ray, vLLM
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
)
_SURVIVED = re.compile(r"\bwarn|warning\b|\bretry|\bskipping|\brecover|\bfalling back", re.I)


@dataclass(frozen=True)
class LogLine:
    squeezed: str
    writer: str  # which process wrote it, by its prefix; empty if that does not say
    rank: str | None
    is_source_code: bool
    is_warning: bool


def squeeze(text: bytes) -> bytes:
    return text.translate(None, _NOT_SQUEEZED)


def _without_terminal_codes(text: bytes) -> bytes:
    if any(mark[:1] in text and mark in text for mark in _TERMINAL_CODE_MARKS):
        return _TERMINAL_CODE.sub(b"", text)
    return text


def blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Plain ASCII in whole lines. An endless line is broken, as if it had been wrapped."""
    rest = b""
    for chunk in chunks:
        text = rest + chunk.translate(None, _NOT_ASCII)
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - end > _LONGEST_LINE:
            end = text.rfind(b" ", -_LONGEST_LINE) + 1 or len(text)
        rest = text[end:]
        if end:
            yield _without_terminal_codes(text[:end])
    yield _without_terminal_codes(rest)


def lines(block: str) -> Iterator[LogLine]:
    block = _ESCAPED_CHARACTER.sub("", _COLOUR_WITHOUT_ESCAPE.sub("", block))
    for text in _LINE_END.split(block):
        prefixes = _PREFIXES.match(text)
        assert prefixes  # it matches the empty string
        body = text[prefixes.end() :]
        if "%|" in body:
            body = _PROGRESS_BAR.sub("", body)
        if squeezed := squeeze(body.encode()).decode():
            rank = _RANK.search(prefixes[0])
            yield LogLine(
                squeezed,
                " ".join(_WRITER.findall(prefixes[0])).strip(),
                rank[1] if rank else None,
                bool(_SOURCE_CODE.match(body)),
                len(text) < _LONGEST_RECORD and bool(_SURVIVED.search(text)),
            )
