"""Creates the file that a recording is written to, under a name that no other rank has."""

import contextlib
import errno
import fcntl
import os
import stat
import tempfile
import time

from tensorblame.errors import TensorblameError, say
from tensorblame.live.ranks import Place, launched_at, may_have_siblings
from tensorblame.trace.header import is_being_written, is_trace
from tensorblame.trace.naming import tagged

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC | os.O_NONBLOCK
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRIES, _MOST_ATTEMPTS = 50, 10_000

_own_paths: set[str] = set()  # a second recording replaces the first, as in a single process


def _lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some cluster file systems have no locks
        pass
    return True


def _is_at(path: str, status: os.stat_result) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.stat(path), status)
    return False


def _make_private(fd: int, path: str) -> None:
    """An empty file that was there before has whatever mode it was given."""
    with contextlib.suppress(OSError):
        os.fchmod(fd, 0o600)
    if os.fstat(fd).st_mode & (stat.S_IRGRP | stat.S_IROTH):
        say(f"tensorblame: the mode of {path} cannot be changed, so other users may read it")


def _claim(path: str, keep_since: float | None) -> int | None:
    """The descriptor of an empty, locked file, or None if the trace there must stay."""
    for tries_left in reversed(range(_TRIES)):
        fd = os.open(path, _FLAGS, 0o600)
        try:
            is_locked = _lock(fd)
            if not is_locked and is_being_written(fd):
                return None
            status = os.fstat(fd)
            # A reader or a sibling came between, unless this file system's inodes mean nothing.
            if not (is_locked and _is_at(path, status)) and tries_left > 1:
                time.sleep(0.001)
                continue
            if not stat.S_ISREG(status.st_mode) or (status.st_size and not is_trace(fd)):
                raise TensorblameError(f"{path} exists and is not a trace, so it is left as it is")
            if status.st_size == 0:
                _make_private(fd, path)
                return os.dup(fd)
            if keep_since is not None and status.st_mtime >= keep_since:
                return None
            # A new file, because cutting short the old one would crash whoever has it mapped.
            os.unlink(os.path.realpath(path))
        finally:
            os.close(fd)
    return None


def _claim_for(place: Place, path: str) -> tuple[int, str]:
    """Also returns the tag. What an earlier attempt left is kept, as it shows why that failed."""
    launch = launched_at()
    for attempt in range(1, _MOST_ATTEMPTS):
        tag = f"{place.label}.{attempt}".lstrip(".") if attempt > 1 else place.label
        target = os.path.abspath(tagged(path, tag))
        keep_since = None if target in _own_paths else launch
        if (fd := _claim(tagged(path, tag), keep_since)) is not None:
            _own_paths.add(target)
            return fd, tag
        if launch is None and not may_have_siblings(place):
            break
    raise TensorblameError(f"another process is still writing the trace {path}")


class TraceFile:
    """With no path, it is gone once closed."""

    def __init__(self, path: str | None, place: Place) -> None:
        self._asked_for, self._place, self.tag = path, place, place.label
        self.fd: int | None = None

    def open(self) -> int:
        """Makes it empty and locked."""
        if self._asked_for is None:
            with tempfile.TemporaryFile(prefix="tensorblame-") as file:
                self.fd = os.dup(file.fileno())
        else:
            self._absolute = os.path.abspath(self._asked_for)  # the program may change its folder
            self.fd, self.tag = _claim_for(self._place, self._asked_for)
        return self.fd

    def close(self) -> None:
        fd, self.fd = self.fd, None
        if fd is not None:
            with contextlib.suppress(OSError):  # a network file system reports a full disk here
                os.close(fd)

    def is_mistaken(self, error: OSError) -> bool:
        """Whether the error is the user's to mend by giving another path."""
        return self._asked_for is not None and error.errno not in _NO_ROOM

    def cannot_write(self, error: OSError) -> TensorblameError:
        where = self.path or "in the temporary folder"
        return TensorblameError(f"cannot write the trace {where}: {error.strerror}")

    @property
    def path(self) -> str | None:
        return self._asked_for and tagged(self._asked_for, self.tag)

    def rename_for(self, place: Place) -> None:
        if self._asked_for is None or self.fd is None or place.label == self.tag:
            return
        placeholder, tag = _claim_for(place, self._absolute)
        try:
            os.replace(tagged(self._absolute, self.tag), tagged(self._absolute, tag))
        finally:
            os.close(placeholder)
        self.tag = tag
