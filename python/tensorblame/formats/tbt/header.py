"""The header of a trace file."""

import contextlib
import os
import struct
from enum import IntFlag
from typing import NamedTuple

from tensorblame.errors import TensorblameError

MAGIC = b"\x89TBLAME\n"
VERSION = 2
_FIRST_VERSION = 1
_LAYOUT = struct.Struct("<8sIIQIIQQ")
_PROGRESS_AT = 24
_LENGTH_MASK = (1 << 40) - 1


class Status(IntFlag):
    ENDED = 1
    GAVE_UP = 2
    PROGRAM_FAILED = 4


class Slot(NamedTuple):
    start: int
    commit: int

    @property
    def length(self) -> int:
        return self.commit & _LENGTH_MASK


class Header(NamedTuple):
    status: Status
    generation: int
    current: Slot
    other: Slot
    is_intact: bool


def is_trace(fd: int) -> bool:
    return os.pread(fd, len(MAGIC), 0) == MAGIC


def mark_ended(path: str, *, has_failed: bool) -> None:
    """For a trace whose writer has gone on as another program, once that has ended."""
    with contextlib.suppress(OSError, TensorblameError), open(path, "rb+") as file:
        header = read_header(file.fileno(), path)
        status = header.status | Status.ENDED | Status.PROGRAM_FAILED * has_failed
        progress = header.generation * 8 + status
        os.pwrite(file.fileno(), struct.pack("<II", progress, progress ^ 0xFFFFFFFF), _PROGRESS_AT)


def _check_readable(name: str, version: int, required_features: int) -> None:
    if not _FIRST_VERSION <= version <= VERSION:
        remedy = "Upgrade tensorblame." if version > VERSION else "The file is damaged."
        raise TensorblameError(
            f"{name} has trace format {version}, and this tensorblame reads formats "
            f"{_FIRST_VERSION} to {VERSION}. {remedy}"
        )
    if required_features:
        raise TensorblameError(
            f"{name} uses features of trace format {version} ({required_features:#x}) that this "
            "tensorblame cannot read. Upgrade tensorblame."
        )


def read_header(fd: int, name: str) -> Header:
    content = os.pread(fd, _LAYOUT.size, 0)
    if not content.startswith(MAGIC):
        reason = ". For a log, use `tensorblame explain`." if content else ": it is empty"
        raise TensorblameError(f"{name} is not a tensorblame trace{reason}")
    if len(content) < _LAYOUT.size:
        raise TensorblameError(f"{name} is cut off inside its header, so nothing can be read")
    _, version, features, slot_size, progress, complement, *commits = _LAYOUT.unpack(content)
    _check_readable(name, version, features)
    generation, status = progress // 8, Status(progress % 8)
    slots = [Slot(_LAYOUT.size + index * slot_size, commit) for index, commit in enumerate(commits)]
    current, other = reversed(slots) if generation & 1 else slots
    # An empty slot passes its checksum, but only a recording that has just begun has one.
    is_blanked = current.length == 0 and (generation > 0 or status == Status.ENDED)
    is_intact = progress ^ complement == 0xFFFFFFFF and not is_blanked
    return Header(status, generation, current, other, is_intact)
