"""Brings a shell's report of signal 9, in any language, to the one English word."""

import contextlib
import re
from collections.abc import Iterator

from tensorblame.explain.repeats import distinct_lines, masked

# The translations of "Killed" in glibc's catalogues, and then the others in bash's.
_TRANSLATIONS = """
    Забіты, Безусловно прекъснат, Matat, Zabit (SIGKILL), Dræbt, Getötet, Σκοτώθηκε, Buĉita,
    Terminado (killed), Tapettu, Processus arrêté, Matado, Ubijen, Kilőve, Terbunuh, Ucciso,
    強制終了, მოკვტა, 죽었음, Nutraukta (killed), Drept, Geëlimineerd, Unicestwiony, Morto, Omorât,
    Убито, Zabitý, Pobit, Убијен, Dödad, Süreç durduruldu, Вбито, Bị buộc kết thúc, 已杀死,
    強制結束,
    Doodgemaak proses., Убит, Mort, Zabit, Slået ihjel, Abgebrochen (Killed), Murdu, Tapetud, Tué,
    Maraithe, Eliminran, Dibunuh, მოკვდა, Morto (Killed), Uničen, Öldürüldü, Вбитий, Bị giết
"""
_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "gbk", "cp1252")


def _spellings(text: str) -> Iterator[bytes]:
    """As `cleaning.blocks` gives it, without NULs."""
    for encoding in _ENCODINGS:
        with contextlib.suppress(UnicodeEncodeError):
            yield text.encode(encoding).replace(b"\0", b"")


def _any_of(*texts: str) -> bytes:
    spellings = {spelling for text in texts for spelling in _spellings(text.strip())}
    return b"(?:%s)" % b"|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))


_TRANSLATED = _any_of(*_TRANSLATIONS.split(","))
_COLON = _any_of(":", "\N{FULLWIDTH COLON}")
# On a line of its own, or as the name of a signal. A byte-order mark may come before it.
_BARE = re.compile(rb"(?<![^\s\]\xbf\xfe\xff])%s(?=\.?[ \t]*(?:[\r\n]|\\n|\Z))" % _TRANSLATED)
_OF_A_JOB = re.compile(
    rb"(?:\](?:[+-]|[ +-]{1,5}\d{2,7})|zsh:) {1,3}(?:[Kk]illed|%s)\s" % _TRANSLATED
)
# "run.sh: line 7: 4242 Killed  python", where "line" is translated too.
_IN_A_SCRIPT = re.compile(rb"%s {0,5}\d{2,7} %s\s" % (_COLON, _TRANSLATED))
# In UTF-16 a letter's bytes can pass for a digit or a line end.
_WITHOUT_DIGITS = re.compile(
    b"|".join(
        re.escape(max(masked(spelling).replace(b"0", b"").split(b"\n"), key=len))
        for text in ("illed", *_TRANSLATIONS.split(","))
        for spelling in set(_spellings(text.strip()))
    )
)


def with_plain_kills(text: bytes) -> bytes:
    if not _WITHOUT_DIGITS.search(distinct_lines(text).replace(b"0", b"")):
        return text
    for report in (_OF_A_JOB, _IN_A_SCRIPT):
        text = report.sub(b"\nKilled\n", text)
    return _BARE.sub(b"Killed", text)
