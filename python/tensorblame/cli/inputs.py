"""Turns the paths that `report` is given into one report."""

import contextlib
import functools
import gc
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence

from tensorblame.cli.progress import Progress
from tensorblame.errors import TensorblameError
from tensorblame.formats.opening import beginning_of, open_run, stretch_with_peak
from tensorblame.formats.tbt.header import MAGIC
from tensorblame.formats.tbt.naming import TRACE_SUFFIX
from tensorblame.job.members import Member, News, member_of
from tensorblame.job.merge import merge, merge_trees
from tensorblame.job.reading import read_member
from tensorblame.job.summaries import read_summary
from tensorblame.job.tree import Read, trees_of
from tensorblame.model.trace import Trace
from tensorblame.report import MOST_CHARTED, Report, report_of, without_source
from tensorblame.units import MIB, size

_SNAPSHOT_SUFFIXES = (".pickle", ".pkl")
_MOST_READERS, _MANY_FILES, _LARGE_FILES = 8, 16, 32 * MIB
_OBJECTS_PER_COLLECTION = 200_000  # a trace is many small objects, which all live until it is done


def _is_trace(path: str) -> bool:
    """By its name too, since one that is empty or damaged must be told of."""
    return path.endswith(TRACE_SUFFIX) or beginning_of(path, len(MAGIC)) == MAGIC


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


def _open(path: str, source: bool, with_charts: bool = False) -> Trace:
    trace = open_run(path, stretch_with_peak(path) if with_charts else None)
    return trace if source else without_source(trace)


def _read_member(path: str, source: bool, news: News) -> Member | str:
    return read_member(path, functools.partial(_open, source=source), news)


class Inputs:
    def __init__(
        self, paths: Sequence[str], *, source: bool = True, children: str | None = None
    ) -> None:
        """`children` is the folder of the one trace's children, which may not be beside it."""
        self._source, self._children = source, children
        self._named = [path for path in paths if not os.path.isdir(path)]
        self._is_one_file = len(paths) == len(self._named) == 1
        once: dict[str, str] = {}
        for path in paths:
            for file in [path] if path in self._named else _files_in(path):
                once.setdefault(os.path.realpath(file), file)
        self.files = list(once.values())
        self.reported_on: list[str] = []  # the most telling first
        self._unreadable: dict[str, str] = {}

    @property
    def lacks_a_named_file(self) -> bool:
        return any(path in self._unreadable for path in self._named)

    def report(self, *, with_charts: bool) -> Report:
        with Progress() as progress:
            read, opened = functools.partial(self._read_all, progress), {}
            if self._is_one_file:
                (path,) = self.files
                progress.show(f"reading {size(_size_of(path))}: {path}", _size_of(path))
                opened[path] = _open(path, self._source, with_charts)
                trees = trees_of([member_of(path, opened[path], self._children)], read)
                diagnosis, self.reported_on = merge_trees(trees, {}, is_alone=True)
            else:
                skim = functools.partial(self._skim, read)
                trees = trees_of(self._roots(skim(self.files, News())), skim)
                diagnosis, self.reported_on = merge(trees, self._named, self._unreadable, read)
            if not with_charts:
                return report_of(
                    diagnosis, [opened[path] for path in self.reported_on[:1] if path in opened]
                )
            # Read again, because to keep them all would take the memory of the whole job.
            charted = self.reported_on[:MOST_CHARTED]
            traces = [opened.get(path) or _open(path, self._source, True) for path in charted]
            for trace, row in zip(traces, diagnosis.processes, strict=False):
                trace.info.rank = row.rank  # a snapshot holds none
            return report_of(diagnosis, traces)

    @staticmethod
    def _skim(read: Read, paths: Sequence[str], news: News) -> dict[str, Member | str]:
        """Only a file with no summary is read."""
        summaries = {path: summary for path in paths if (summary := read_summary(path))}
        found = {**summaries, **read([path for path in paths if path not in summaries], news)}
        return {path: found[path] for path in paths}

    def _roots(self, found: Mapping[str, Member | str]) -> list[Member]:
        self._unreadable = {path: why for path, why in found.items() if isinstance(why, str)}
        if len(self._unreadable) == len(found):
            raise TensorblameError(self._unreadable[self.files[0]])
        return [member for member in found.values() if isinstance(member, Member)]

    def _read_all(
        self, progress: Progress, paths: Sequence[str], news: News
    ) -> dict[str, Member | str]:
        read = functools.partial(_read_member, source=self._source, news=news)
        found, total = {}, sum(map(_size_of, paths))
        with _mapping(paths, total) as mapped:
            members = mapped(read, paths)
            for number, path in enumerate(paths, 1):
                progress.show(f"reading {number} of {len(paths)}: {path}", total)
                found[path] = next(members)
        return found


def _start_reader() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


@contextlib.contextmanager
def _mapping(
    paths: Sequence[str], total_size: int
) -> Iterator[Callable[..., Iterator[Member | str]]]:
    """A `map` that forks if that pays. Snapshots are held whole, so they are read one by one."""
    count = min(os.cpu_count() or 1, _MOST_READERS, len(paths))
    is_small = len(paths) < _MANY_FILES and total_size < _LARGE_FILES
    if count < 2 or is_small or not all(map(_is_trace, paths)):
        yield map
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(count, get_context("fork"), _start_reader)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
