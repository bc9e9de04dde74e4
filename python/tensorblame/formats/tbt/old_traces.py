"""Brings the notes of a format-1 trace up to date. They have their keys and messages whole."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensorblame.formats.key_filter import OPEN_PACKAGES, KeyFilter, owner_of
from tensorblame.model.origin import is_users
from tensorblame.model.run_info import RunInfo
from tensorblame.model.scan import EdgeKind, Hop, Scan
from tensorblame.model.sources import Sources
from tensorblame.redact.messages import redact_message
from tensorblame.redact.words import plain_path

_FAULT = re.compile(r"(tensorblame gave up [\w ]+: \w+\()(.*)(\)\.)", re.DOTALL)


class _RecordedProgram:
    """The files that a trace names, as far as they are still those that ran."""

    def __init__(self, info: RunInfo) -> None:
        self._sources = Sources(info.fingerprints)
        self._users = [file for file in info.fingerprints if is_users(file, info.origins)]

    def files(self, way: Sequence[Hop]) -> Iterable[str]:
        folders = {f"/{hop.package}/" for hop in way if hop.package}
        libraries = (file for file in self._sources.files if any(map(file.__contains__, folders)))
        yield from (*self._users, way[0].file)
        yield from libraries

    def content(self, file: str) -> bytes | None:
        return self._sources.content(file)

    def is_at_hand(self, way: Sequence[Hop]) -> bool:
        """A trace names only those files of a library that allocated."""
        owner = owner_of(way)
        if way[0].file not in self._users or not all(map(self.content, self._users)):
            return False
        if owner.via is EdgeKind.GLOBALS or owner.package in ("", *OPEN_PACKAGES):
            return True
        return any(f"/{owner.package}/" in f"{file.removesuffix('.py')}/" for file in self._users)


def with_todays_fields(run: object) -> object:
    """The `run` note as JSON. Its limits were sentences, and `unregistered` was `strays`."""
    if isinstance(run, dict) and "strays" in run:
        run["unregistered"] = run.pop("strays")
        if isinstance(limits := run.get("limits"), list):
            run["limits"] = [{"code": "worded", "detail": sentence} for sentence in limits]
    return run


def _without_message(sentence: str) -> str:
    return _FAULT.sub(lambda fault: fault[1] + redact_message(fault[2]) + fault[3], sentence)


def redact_notes(info: RunInfo, scans: list[Scan]) -> None:
    keys = KeyFilter(_RecordedProgram(info))
    for scan in scans:
        scan.groups = keys.apply(scan.groups)
    info.modules = {number: plain_path(path) for number, path in info.modules.items()}
    for tensors in info.unregistered:
        tensors.attribute = plain_path(tensors.attribute)
    if info.failure:
        info.failure.message = redact_message(info.failure.message)
    info.limits = [replace(limit, detail=_without_message(limit.detail)) for limit in info.limits]
