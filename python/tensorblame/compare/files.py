"""Tells which file of a new run is which of an old one, wherever each was and whatever its name."""

import os
from collections.abc import Hashable

from tensorblame.compare.code import Code, File
from tensorblame.compare.pairing import Key, Pairing

_DEEPEST_SUFFIX = 8
_LEAST_SHARE = 0.3  # of a renamed file's content, that is still there


def _suffix(count: int) -> Key[File]:
    return lambda file: tuple(file.path.split(os.sep)[-count:])


def _shared(old: File, new: File) -> float:
    """How much of the smaller is in the other."""
    contents: list[set[Hashable]] = [
        {sign for each in file.statements for sign in (each.text, each.form)}
        if old.statements and new.statements
        else {*file.functions}
        for file in (old, new)
    ]
    return len(contents[0] & contents[1]) / max(min(map(len, contents)), 1)


def pair_files(old: Code, new: Code) -> Pairing[File]:
    pairing, olds, news = Pairing[File](), [*old.files.values()], [*new.files.values()]
    pairing.by(olds, news, lambda file: file.checksum, lambda file: file.path)
    for count in range(_DEEPEST_SUFFIX, 0, -1):
        pairing.by(olds, news, _suffix(count))
    scripts = {os.path.basename(code.trace.info.program) for code in (old, new)}
    for group in pairing.groups(
        olds, news, lambda file: os.path.basename(file.path) in scripts or None
    ):
        pairing.in_order(*group)
    rest = [
        (first, second) for first in pairing.unpaired(olds) for second in pairing.unpaired(news)
    ]
    for first, second in sorted(rest, key=lambda pair: -_shared(*pair)):
        if _shared(first, second) >= _LEAST_SHARE:
            pairing.in_order([first], [second])
    return pairing
