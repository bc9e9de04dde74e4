"""The file that a recording is written to, under a name that no other rank has."""

import contextlib
import errno
import os
import time
from collections.abc import Callable
from pathlib import Path

from tensorblame.errors import TensorblameError, say
from tensorblame.extension import core
from tensorblame.formats.tbt.header import Status, read_header
from tensorblame.formats.tbt.liveness import WRITER_KEY, Process, Writer, is_locked
from tensorblame.formats.tbt.naming import tagged
from tensorblame.model import run_info as notes
from tensorblame.record.system.ranks import Place, launched_at, may_have_siblings
from tensorblame.record.trace_name import NameTaken, claim, claim_new

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MOST_ATTEMPTS = 100_000
_SIBLINGS = 16  # that a child is taken to share the free space with

_own_paths: set[str] = set()  # a second recording replaces the first, as in a single process


def _has_local_lock(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return not core.is_on_network(file.fileno()) and bool(is_locked(file.fileno()))
    return False


class TraceFile:
    """With no path there is no file. A name that `is_default` replaces none."""

    def __init__(self, path: str | None, place: Place, *, is_default: bool) -> None:
        self.created = time.time()
        self.is_quiet = False  # nobody has asked for it, so nothing is said of it
        self.is_whole_jobs = False  # it keeps its name if the process becomes the first rank
        self.on_named: Callable[[TraceFile], object] = id  # called whenever it has a new name
        self._asked_for, self._place, self._is_default = path, place, is_default
        self._tag = place.label

    @property
    def path(self) -> str | None:
        return self._asked_for and tagged(self._asked_for, self._tag)

    @property
    def absolute_path(self) -> str | None:
        return self._asked_for and tagged(self._absolute, self._tag)

    @property
    def output_tag(self) -> str:
        """For the names of reports, which take an attempt's number only where siblings need it."""
        is_shared = may_have_siblings(self._place) or launched_at() is not None
        return self._tag if is_shared and not self._is_default else self._place.label

    def is_whole(self) -> bool:
        """Whether it has all of a recording that has stopped."""
        with (
            contextlib.suppress(OSError, TensorblameError),
            open(self.absolute_path or "", "rb") as file,
        ):
            header = read_header(file.fileno(), "")
            return header.is_intact and header.status & ~Status.PROGRAM_FAILED == Status.ENDED
        return False

    def start_recording(self, cap: int) -> None:
        """Start the core, which takes the only descriptor. With no room, start with no file."""
        try:
            if self._asked_for:
                self._open(self._asked_for, core.start, cap, self._place.world_size or 1)
                return
        except OSError as error:
            problem = f"cannot write the trace {self.path}: {error.strerror}"
            if error.errno not in _NO_ROOM:  # the user's to mend, by giving another path
                raise TensorblameError(problem) from None
            say(f"tensorblame: {problem}. The program goes on, and will still be reported on.")
            self._asked_for = None
        core.start()

    def join(self, path: str, cap: int) -> bool:
        """Give a new file to a recording that runs with none. Returns whether it has one."""
        self._asked_for, self._is_default, self.is_quiet = path, True, True
        try:
            self._open(path, core.open_trace, cap, self._place.world_size or _SIBLINGS)
        except OSError:
            self._asked_for = None
        return self._asked_for is not None

    def rename_for(self, place: Place) -> None:
        def move(_: int, target: str) -> None:
            os.replace(tagged(self._absolute, self._tag), target)
            core.trace_moved(target, place.world_size or 1)

        if not self._asked_for:
            self._place, self._tag = place, place.label
        elif self.is_whole_jobs and place.rank == 0 and not self._place.label:
            return  # as with Lightning, where the script starts the other ranks
        elif place.label != self._place.label:
            self._claim(self._absolute, place, move)

    def _open(
        self, path: str, begin: Callable[[int, int, str, int], bool], cap: int, sharers: int
    ) -> None:
        def start(fd: int, target: str) -> None:
            try:
                has_heartbeat = begin(fd, cap, target, sharers)
            except OSError:
                if self.is_quiet:
                    os.unlink(target)
                raise
            writer = Writer(Process.this(), _has_local_lock(target), has_heartbeat)
            core.note(WRITER_KEY, notes.pack(writer))
            core.flush()

        self._absolute = str(Path(path).absolute())  # the program may chdir
        self._claim(path, self._place, start)

    def _claim(self, path: str, place: Place, use: Callable[[int, str], None]) -> None:
        """Call `use` with the descriptor and absolute path of the first name that is free.

        The trace of an earlier attempt of this launch is kept, as it shows why that failed.
        """
        launch = launched_at()
        for attempt in range(1, _MOST_ATTEMPTS):
            tag = f"{place.label}.{attempt}".lstrip(".") if attempt > 1 else place.label
            name, target = tagged(path, tag), tagged(self._absolute, tag)
            keep_since = None if target in _own_paths else launch
            try:
                with claim_new(name) if self._is_default else claim(name, keep_since) as fd:
                    use(fd, target)
            except NameTaken as taken:
                if taken.writer == "running" and launch is None and not may_have_siblings(place):
                    break
            else:
                _own_paths.add(target)
                self._place, self._tag = place, tag
                self.on_named(self)
                return
        raise TensorblameError(f"another process is still writing the trace {path}")
