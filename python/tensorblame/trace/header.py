"""The header of a trace file, and the lock that says it is being written."""

import fcntl
import os
import struct
from enum import IntEnum
from typing import NamedTuple

from tensorblame.errors import TensorblameError

MAGIC = b"\x89TBLAME\n"
VERSION = 1
_LAYOUT = struct.Struct("<8sQQIIQQ")
_LENGTH_MASK = (1 << 40) - 1


class Status(IntEnum):
    OPEN = 0
    CLOSED = 1
    ABANDONED = 2


class Header(NamedTuple):
    status: int
    generation: int
    slot_start: int
    commit: int
    is_intact: bool

    @property
    def slot_length(self) -> int:
        return self.commit & _LENGTH_MASK


def is_trace(fd: int) -> bool:
    return os.pread(fd, len(MAGIC), 0) == MAGIC


def read_header(fd: int, name: str) -> Header:
    content = os.pread(fd, _LAYOUT.size, 0)
    if not content.startswith(MAGIC):
        reason = "" if content else ": it is empty"
        raise TensorblameError(f"{name} is not a tensorblame trace{reason}")
    if len(content) < _LAYOUT.size:
        raise TensorblameError(f"{name} is cut off inside its header, so nothing can be read")
    _, version, slot_size, progress, complement, *commits = _LAYOUT.unpack(content)
    if version != VERSION:
        remedy = "Upgrade tensorblame." if version > VERSION else "The file is damaged."
        raise TensorblameError(
            f"{name} has trace format {version}, and this tensorblame reads format {VERSION}. "
            f"{remedy}"
        )
    generation, status = divmod(progress, 4)
    slot = generation & 1
    is_intact = progress ^ complement == 0xFFFFFFFF
    return Header(status, generation, _LAYOUT.size + slot * slot_size, commits[slot], is_intact)


def is_being_written(fd: int) -> bool:
    """The writer holds a lock, which the kernel drops however the process ends."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # this file system has no locks
        return False
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False
