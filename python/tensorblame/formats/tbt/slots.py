"""Decodes the best slot of a trace file, which its writer may be filling meanwhile."""

import io
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.formats.tbt.header import Header, Slot, read_header
from tensorblame.model.limits import Limit

_ATTEMPTS = 50
_INCOMPLETE, _UNRELIABLE = Limit("cut-off"), Limit("damaged")


class Outcome(IntEnum):
    """src/format/decoder.h lists these in the same order."""

    WHOLE = 0
    CUT_OFF = 1
    DAMAGED = 2


class Records(NamedTuple):
    header: Header
    tables: list[Any]  # as core.decode gives them, from the strings to the notes
    events: bytes
    damage: Limit | None


def _reader(fd: int, slot: Slot) -> Callable[[int], bytes]:
    """It neither maps the file, which could fail with SIGBUS, nor moves the file's offset."""
    position = min(slot.start, os.fstat(fd).st_size)

    def read(size: int) -> bytes:
        nonlocal position
        piece = os.pread(fd, size, position)
        position += len(piece)
        return piece

    return read


def _best_slot(header: Header, decode: Callable[[Slot], Any]) -> Records:
    outcome, reached_clock, *tables, events = decode(header.current)
    damage = {Outcome.WHOLE: None, Outcome.CUT_OFF: _INCOMPLETE}.get(outcome, _UNRELIABLE)
    # Half a checkpoint is the state of no moment. The other slot holds the run up to it.
    if header.generation > 0 and not reached_clock:
        damage = _UNRELIABLE
        if header.other.length:
            outcome, _, *older_tables, older_events = decode(header.other)
            if outcome == Outcome.WHOLE:
                tables, events, damage = older_tables, older_events, _INCOMPLETE
    return Records(header, tables, events, damage if header.is_intact else _UNRELIABLE)


def _attempt(fd: int, name: str, most_events: int, *, copies: bool) -> Records | None:
    """None if the writer got in the way. It comes back to a slot only in a later generation."""
    header = read_header(fd, name)
    is_stale = False

    def decode(slot: Slot) -> Any:
        nonlocal is_stale
        read = _reader(fd, slot)
        if copies:
            read = io.BytesIO(read(min(slot.length, os.fstat(fd).st_size))).read
        settled = read_header(fd, name)
        decoded = core.decode(read, slot.commit, most_events)
        settled = settled if copies else read_header(fd, name)
        # The header itself may have been read in the middle of a store.
        is_stale |= settled != header if decoded[0] else settled.generation != header.generation
        return decoded

    records = _best_slot(header, decode)
    return None if is_stale else records


def read_records(fd: int, name: str, most_events: int) -> Records:
    try:
        for attempt in range(_ATTEMPTS):
            # A copy is made far quicker than it is decoded, so the writer seldom overtakes that.
            if records := _attempt(fd, name, most_events, copies=attempt > 0):
                return records
    except OverflowError as limit:
        raise TensorblameError(
            f"{name} has more than {limit}, which no recording makes, so it is not read"
        ) from None
    raise TensorblameError(f"{name} is being rewritten faster than it can be read. Try again.")
