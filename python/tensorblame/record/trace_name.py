"""Gives one process at a time the name of a trace, with or without file locks."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from tensorblame.errors import TensorblameError, say
from tensorblame.formats.tbt.family import folder_of, has_families, remove_folder
from tensorblame.formats.tbt.header import is_trace
from tensorblame.formats.tbt.liveness import Fate, Process
from tensorblame.formats.tbt.reader import fate_of_other_writer, read_trace

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC | os.O_NONBLOCK
_LONGEST_TURN = 10  # seconds, after which the holder of a marker must have been killed


class NameTaken(Exception):
    """The file that has the name must stay."""

    def __init__(self, writer: Fate | None = None) -> None:
        self.writer = writer


def _holder_of(marker: str) -> Process | None:
    with contextlib.suppress(OSError, ValueError), open(marker) as file:
        table, pid, started = file.read(100).split()
        return Process(table, int(pid), int(started))
    return None


def _lock(marker: str) -> bool:
    """Wait to create `marker`. Return False if none can be made, as in a read-only folder."""
    holder, since = None, time.monotonic()
    while True:
        try:
            with open(marker, "x") as file:
                print(*astuple(Process.this()), file=file)
            return True
        except FileExistsError:
            pass
        except OSError:
            return os.path.exists(marker)  # a full disk takes the name, and not the content
        if (latest := _holder_of(marker)) != holder:
            holder, since = latest, time.monotonic()
        is_gone = holder and holder.fate() == "killed" and _holder_of(marker) == holder
        if is_gone or time.monotonic() - since > _LONGEST_TURN:
            try:
                Path(marker).unlink(missing_ok=True)
            except OSError:
                return False
        time.sleep(0.002)


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    folder, name = os.path.split(os.path.realpath(path))
    marker = os.path.join(folder, f".{name}.claim")
    has_marker = _lock(marker)
    try:
        yield
    finally:
        if has_marker:
            with contextlib.suppress(OSError):
                os.unlink(marker)


@contextlib.contextmanager
def _opened(path: str, flags: int = 0) -> Iterator[int]:
    try:
        fd = os.open(path, _FLAGS | flags, 0o600)
    except FileExistsError:
        raise NameTaken from None
    try:
        yield fd
    finally:
        with contextlib.suppress(OSError):  # a network file system reports a full disk here
            os.close(fd)


def _make_private(fd: int, path: str) -> None:
    """Let only the owner read it, or warn. A file that was there before may have any mode."""
    with contextlib.suppress(OSError):
        os.fchmod(fd, 0o600)
    if os.fstat(fd).st_mode & (stat.S_IRGRP | stat.S_IROTH):
        say(f"tensorblame: the mode of {path} cannot be changed, so other users may read it")


def _remove_children_of(path: str) -> None:
    if has_families(os.path.dirname(path)):  # which spares most traces being read
        with contextlib.suppress(TensorblameError):
            if folder := folder_of(read_trace(path)):
                remove_folder(folder)


@contextlib.contextmanager
def claim_new(path: str) -> Iterator[int]:
    """The descriptor of a new file. Raises NameTaken if anything has that name."""
    with _opened(path, os.O_EXCL) as fd:
        _make_private(fd, path)
        yield fd


@contextlib.contextmanager
def claim(path: str, keep_since: float | None) -> Iterator[int]:
    """The descriptor of an empty file, which must name its writer by the end of the block.

    A trace is replaced, unless it is that recent or may still be written: that raises NameTaken.
    """
    with _locked(path):
        with _opened(path) as fd:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or (status.st_size and not is_trace(fd)):
                raise TensorblameError(f"{path} exists and is not a trace, so it is left as it is")
            if status.st_size == 0:
                _make_private(fd, path)
                yield fd
                return
            if (writer := fate_of_other_writer(fd)) in ("running", "unknown"):
                raise NameTaken(writer)
            if keep_since is not None and status.st_mtime >= keep_since:
                raise NameTaken
        # A new file, because cutting short the old one would harm whoever is reading it.
        _remove_children_of(target := os.path.realpath(path))
        os.unlink(target)
        with claim_new(target) as fd:
            yield fd
