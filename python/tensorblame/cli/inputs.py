"""Turns the paths that `report` is given into one report."""

import contextlib
import functools
import os
import re
from collections.abc import Sequence
from typing import overload

from tensorblame.cli.progress import Progress
from tensorblame.diagnose.jobs import Member, member_of
from tensorblame.diagnose.merge import as_one_rank, merge
from tensorblame.errors import TensorblameError
from tensorblame.report import Report, report_of
from tensorblame.trace.header import MAGIC
from tensorblame.trace.model import Trace
from tensorblame.trace.naming import TRACE_SUFFIX
from tensorblame.trace.opening import open_run
from tensorblame.units import size

_SNAPSHOT_SUFFIXES = (".pickle", ".pkl")
_MOST_KEPT_OPEN = 4


def _is_trace(path: str) -> bool:
    """By its name too, since one that is empty or damaged must be told of."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            return True
    return path.endswith(TRACE_SUFFIX)


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _files_in(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder), key=_natural_order)
    except OSError as error:
        raise TensorblameError(f"cannot read {folder}: {error.strerror}") from None
    paths = (os.path.join(folder, name).removeprefix(f".{os.sep}") for name in names)
    files = list(filter(os.path.isfile, paths))
    found = [*filter(_is_trace, files)] or [f for f in files if f.endswith(_SNAPSHOT_SUFFIXES)]
    if not found:
        raise TensorblameError(f"the folder {folder} holds no trace or snapshot")
    return found


def _size_of(path: str) -> int:
    with contextlib.suppress(OSError):
        return os.path.getsize(path)
    return 0


class _Reopened(Sequence[Trace]):
    """Reads a trace again when it is asked for. Most reports need none, and a page only a few."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._open = functools.lru_cache(_MOST_KEPT_OPEN)(open_run)

    def __len__(self) -> int:
        return len(self._paths)

    @overload
    def __getitem__(self, index: int) -> Trace: ...
    @overload
    def __getitem__(self, index: slice) -> list[Trace]: ...
    def __getitem__(self, index: int | slice) -> Trace | list[Trace]:
        if isinstance(index, slice):
            return list(map(self._open, self._paths[index]))
        return self._open(self._paths[index])


class Inputs:
    def __init__(self, paths: Sequence[str]) -> None:
        self._named = [path for path in paths if not os.path.isdir(path)]
        self._is_one_file = len(paths) == len(self._named) == 1
        once: dict[str, str] = {}
        for path in paths:
            for file in [path] if path in self._named else _files_in(path):
                once.setdefault(os.path.realpath(file), file)
        self.files = list(once.values())
        self.reported_on: list[str] = []  # the most telling first
        self._unreadable: dict[str, str] = {}
        self._size = sum(map(_size_of, self.files))

    @property
    def lacks_a_named_file(self) -> bool:
        return any(path in self._unreadable for path in self._named)

    def report(self) -> Report:
        with Progress() as progress:
            if not self._is_one_file:
                return self._merged_report(progress)
            (path,) = self.reported_on = self.files
            progress.show(f"reading {size(self._size)}: {path}", self._size)
            trace = open_run(path)
            own = member_of(path, trace)
            return report_of(as_one_rank(own.diagnosis, own.rank, own.world_size, path), [trace])

    def _merged_report(self, progress: Progress) -> Report:
        members: list[Member] = []
        for number, path in enumerate(self.files, 1):
            progress.show(f"reading {number} of {len(self.files)}: {path}", self._size)
            try:
                members.append(member_of(path, _open_member(path)))
            except TensorblameError as error:
                self._unreadable[path] = str(error)
            except Exception as fault:  # one odd trace must not cost the user the other ranks
                self._unreadable[path] = f"{path} could not be diagnosed: {fault!r}"
        if not members:
            raise TensorblameError(self._unreadable[self.files[0]])
        diagnosis, self.reported_on = merge(members, self._named, self._unreadable)
        return report_of(diagnosis, _Reopened(self.reported_on))


def _open_member(path: str) -> Trace:
    trace = open_run(path)
    if trace.damage and not (trace.info.python or trace.info.torch):
        raise TensorblameError(f"{path} is cut off or damaged before it says whose it is")
    return trace
