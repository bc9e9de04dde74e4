"""The traces of a running job: the one that was named, and those of the processes below it."""

import contextlib
import os
import time

from tensorblame.errors import TensorblameError
from tensorblame.formats.tbt.family import traces_below
from tensorblame.formats.tbt.following import Follower
from tensorblame.live.watch.look import Look, look_at
from tensorblame.model.trace import Trace

_LONGEST_REFRESH = 0.5  # seconds, after which the other processes wait for the next one


class Process:
    look: Look
    trace: Trace | None = None  # kept only if it may have children

    def __init__(self, path: str) -> None:
        """Raises TensorblameError unless that is a trace."""
        self.file = Follower(path)
        self._asked_after_ns: int | None = None
        try:
            self.refresh()
        except TensorblameError:
            self.file.close()
            raise

    def refresh(self) -> None:
        self.refreshed_at = time.monotonic()
        if trace := self.file.read():
            self.look = look_at(trace)
            self.trace = trace if trace.info.children else None

    def ask_for_scan(self) -> bool:
        is_asked = self.file.ask_for_scan()
        self._asked_after_ns = self.look.scanned_at_ns if is_asked else None
        return is_asked

    @property
    def awaits_scan(self) -> bool:
        return self._asked_after_ns == self.look.scanned_at_ns and not self.look.has_ended


class WatchedJob:
    """A context manager."""

    def __init__(self, path: str) -> None:
        self.root = Process(path)
        self.processes = [self.root]
        self.unreadable: set[str] = set()  # the paths of children's traces
        self._chosen: Process | None = None
        self._find_children(time.monotonic() + _LONGEST_REFRESH)

    def __enter__(self) -> "WatchedJob":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.file.close()

    @property
    def has_ended(self) -> bool:
        return all(process.look.has_ended for process in self.processes)

    def by_weight(self) -> list[Process]:
        """The most telling first. Of those that are alike, the one found first."""

        def key(process: Process) -> tuple[object, ...]:
            look = process.look
            return look.diagnosis.verdict == "problem", not look.has_ended, look.weight

        return sorted(self.processes, key=key, reverse=True)

    @property
    def shown(self) -> Process:
        return self._chosen if self._chosen in self.processes else self.by_weight()[0]

    def show_next(self) -> None:
        index = self.processes.index(self.shown) + 1
        self._chosen = self.processes[index % len(self.processes)]

    def ask_for_scan(self) -> bool:
        """Of the process that is shown, which then stays so."""
        self._chosen = self.shown
        return self._chosen.ask_for_scan()

    def refresh(self) -> None:
        """Raises TensorblameError if the named trace can no longer be read."""
        deadline, first = time.monotonic() + _LONGEST_REFRESH, {self.root, self.shown}
        for process in sorted(self.processes, key=lambda at: (at not in first, at.refreshed_at)):
            if not process.look.has_ended and (process in first or time.monotonic() < deadline):
                self._refresh(process)
        self._find_children(time.monotonic() + _LONGEST_REFRESH)

    def _refresh(self, process: Process) -> None:
        try:
            process.refresh()
        except TensorblameError:
            if process is self.root:
                raise
            process.file.close()
            self.processes.remove(process)

    def _find_children(self, deadline: float) -> None:
        known = {process.file.identity for process in self.processes}
        self.unreadable = set()
        for process in self.processes:  # which grows meanwhile
            for path in traces_below(process.trace) if process.trace else ():
                with contextlib.suppress(OSError):
                    status = os.stat(path)
                    is_new = status.st_size and (status.st_dev, status.st_ino) not in known
                    if is_new and time.monotonic() < deadline:
                        known.add((status.st_dev, status.st_ino))
                        self._add(path)
        for process in self.processes[1:]:
            if process.look.has_ended:
                process.file.close()
                if not process.file.is_at_path:  # the job has found that it tells nothing
                    self.processes.remove(process)

    def _add(self, path: str) -> None:
        try:
            self.processes.append(Process(path))
        except TensorblameError:
            self.unreadable.add(path)
