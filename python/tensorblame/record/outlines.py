"""Keeps outlines of the user's files in the trace, as they will have changed by the next run."""

import base64
import contextlib
import zlib
from collections.abc import Iterable

from tensorblame.extension import core
from tensorblame.model.origin import is_users
from tensorblame.model.outline import OUTLINE_PREFIX, OutlineNote, outline_of, packed
from tensorblame.model.run_info import RunInfo, pack
from tensorblame.model.sources import read_source
from tensorblame.units import KIB

_MOST_SOURCE = 768 * KIB  # in all, which bounds the time and the room that outlines take


class Outlines:
    def __init__(self, info: RunInfo) -> None:
        self._info = info
        self._seen: set[str] = set()
        self._room = _MOST_SOURCE

    def add(self, files: Iterable[str]) -> None:
        """Takes files that are on a stack, once they have their fingerprints."""
        for file in files:
            if file not in self._seen:
                self._seen.add(file)
                # In a template that is compiled to Python, the words are data.
                if file.endswith(".py") and is_users(file, self._info.origins):
                    with contextlib.suppress(MemoryError):  # the job may just have run out
                        self._note(file)

    def _note(self, file: str) -> None:
        content = read_source(file) if file in self._info.fingerprints else None
        if not content or len(content) > self._room:
            return
        if zlib.crc32(content) == self._info.fingerprints[file]:
            self._room -= len(content)
            statements = base64.b64encode(packed([*outline_of(content)])).decode()
            core.note(f"{OUTLINE_PREFIX}{len(self._seen)}", pack(OutlineNote(file, statements)))
