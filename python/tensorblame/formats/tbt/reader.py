"""Reads a trace file: whole, cut off, damaged or still being written."""

import contextlib
import os
import stat
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.formats.tbt.header import Header, Status, read_header
from tensorblame.formats.tbt.lifetimes import read_block_tables
from tensorblame.formats.tbt.liveness import WRITER_KEY, Fate, Process, Writer, fate_of, is_locked
from tensorblame.formats.tbt.loose_modules import place_loose_modules
from tensorblame.formats.tbt.notes import from_json, parse_json, read_notes
from tensorblame.formats.tbt.slots import Decoded, Outcome, ReadFrom, Records, Tables, read_records
from tensorblame.model.blocks import BlockTable, Stretch
from tensorblame.model.limits import Limit
from tensorblame.model.shapes import shape_from
from tensorblame.model.sources import Sources
from tensorblame.model.trace import (
    Ending,
    Frame,
    Peak,
    Pool,
    Refusal,
    Sample,
    Site,
    Space,
    StepKind,
    Trace,
)

_DEVICES_PER_POOL = 256
_UNKNOWN_DEVICE = 255
_DEEPEST_STACK = 1024  # a thread records 255 frames, under those of the threads it works for
_STAND_IN = "<too many to keep>"  # from src/state/state.c
_LARGEST_WRITER_NOTE = 4096
_STOPPED_EARLY = Limit("stopped-early")


def read_trace(path: str, blocks: Stretch | None = None) -> Trace:
    return read_trace_and_events(path, 0, blocks)[0]


def read_trace_and_events(
    path: str, most_events: int, blocks: Stretch | None = None
) -> tuple[Trace, bytes]:
    """Also gives the latest events, for events.py to unpack."""
    fd = open_trace_file(path)
    try:
        read_blocks = partial(_block_tables, blocks) if blocks else None
        read = partial(read_records, fd, path, most_events, read_blocks)
        return read_open_trace(fd, path, read, blocks)
    except OSError as error:
        raise TensorblameError(f"cannot read {path}: {error.strerror}") from None
    finally:
        os.close(fd)


def open_trace_file(path: str) -> int:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise TensorblameError(f"cannot read {path}: {error.strerror}") from None
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise TensorblameError(f"{path} is not a tensorblame trace: it is not a file")
    return fd


def _block_tables(
    stretch: Stretch, decoded: Decoded, read_from: ReadFrom
) -> dict[Space, BlockTable] | None:
    spaces = [space_numbered(space) for _, space, *_ in decoded.tables.sites]
    return read_block_tables(decoded, read_from, stretch, spaces)


def read_open_trace(
    fd: int, name: str, read: Callable[[], Records], blocks: Stretch | None = None
) -> tuple[Trace, bytes]:
    try:
        was_locked = is_locked(fd)
        records = read()
        decoded = records.decoded
        ended = _ending(records.header) or fate_of(_writer_in(decoded.tables), fd, was_locked)
        if ended == "killed":  # or has it ended since it was read?
            later = read_header(fd, name)
            ended = "running" if later.is_intact and _ending(later) else ended
        damage = [records.damage] if records.damage else []
        damage += [_STOPPED_EARLY] if Status.GAVE_UP in records.header.status else []
        trace = _build(decoded.tables, ended, damage)
    except MemoryError:
        raise TensorblameError(f"there is not enough memory to read {name}") from None
    if ended == "unknown":
        trace.info.limits.append(Limit("may-be-running"))
    if blocks == "peak step":
        has_peak_step = decoded.blocks is not None
    else:
        has_peak_step = decoded.peak_step is not None and decoded.outcome != Outcome.DAMAGED
    file = os.path.abspath(name)
    trace = replace(trace, has_peak_step=has_peak_step, blocks=decoded.blocks, file=file)
    return trace, decoded.events


def read_own_recording(ended: Ending) -> Trace:
    """From the recorder's memory, so it needs no file, and no time for each event or block."""
    is_whole, tables = core.recorded()
    return _build(Tables(*tables), ended, [] if is_whole else [_STOPPED_EARLY])


def fate_of_other_writer(fd: int) -> Fate | None:
    """None if the trace has ended, cannot be read, or is this process's from before an exec."""
    with contextlib.suppress(TensorblameError):
        if _ending(read_header(fd, "")):
            return None
        if was_locked := is_locked(fd):
            return "running"
        writer = _writer_in(read_records(fd, "").decoded.tables)
        if not (writer and writer.process == Process.this()):
            return fate_of(writer, fd, was_locked)
    return None


def _writer_in(tables: Tables) -> Writer | None:
    for content in (content for key, content in tables.notes if tables.strings[key] == WRITER_KEY):
        with contextlib.suppress(ValueError, RecursionError, zlib.error):
            text = zlib.decompressobj().decompress(content, _LARGEST_WRITER_NOTE)
            return from_json(Writer, parse_json(text))
    return None


@cache
def space_numbered(number: int) -> Space:
    pool, index = divmod(number, _DEVICES_PER_POOL)
    if pool in (Pool.CPU_TENSORS, Pool.PINNED):
        return Space(Pool(pool), "cpu")
    return Space(Pool(pool), "cuda" if index == _UNKNOWN_DEVICE else f"cuda:{index}")


def _ending(header: Header) -> Ending | None:
    if Status.ENDED not in header.status:
        return None
    return "error" if Status.PROGRAM_FAILED in header.status else "finished"


def _samples(rows: Any, changes: Any, frames: list[Frame | None]) -> list[Sample]:
    samples, start = [], 0
    for step, time_ns, host_bytes, kind, loop, ever, end, by_space in rows:
        own = changes[start:end]
        peaks = {space_numbered(space).device: count for space, count in sorted(by_space)}
        samples.append(
            Sample(step, time_ns, host_bytes, StepKind(kind), frames[loop], ever, own, peaks)
        )
        start = end
    return samples


def _frames(rows: Any, strings: list[str]) -> list[Frame | None]:
    """A stack that gets too deep begins anew, since every site's frames will be gone through."""
    marker = Frame("<deeper frames left out>", "", 0, None)
    frames: list[Frame | None] = [None]
    depths = [0]
    for caller, file, function, line in rows[1:]:
        fits = depths[caller] < _DEEPEST_STACK
        frames.append(
            Frame(strings[file], strings[function], line, frames[caller] if fits else marker)
        )
        depths.append(depths[caller] + 1 if fits else 2)
    return frames


def _site(
    row: Any, frames: list[Frame | None], strings: list[str], modules: dict[str, str]
) -> Site:
    stack, number, module, kernel, detail, *totals = row
    space, stream, forward = space_numbered(number), None, None
    if not space.holds_tensors:
        stream = detail - 1 if detail else None
    elif detail < len(frames):
        forward = frames[detail]
    path = modules.get(str(module), "")
    totals.append(forward)
    return Site(frames[stack], space, path, strings[kernel], stream, *totals)


def _build(tables: Tables, ended: Ending, damage: list[Limit]) -> Trace:
    strings, frame_rows, site_rows, space_rows, sample_rows, changes, note_rows, _ = tables
    contents = {strings[key]: content for key, content in note_rows}
    info, scans, unsound_notes, outlines = read_notes(contents, len(site_rows))
    if _STAND_IN in strings:
        info.limits.append(Limit("too-many-names", _STAND_IN))

    frames = _frames(frame_rows, strings)
    sites = place_loose_modules([_site(row, frames, strings, info.modules) for row in site_rows])
    spaces = [(number, row) for number, row in enumerate(space_rows) if row]
    return Trace(
        info=info,
        ended=ended,
        sites=sites,
        peaks={space_numbered(number): Peak(*row) for number, (row, *_) in spaces if row[0]},
        samples=_samples(sample_rows, changes, frames),
        scans=scans,
        refusals={
            space_numbered(number).device: replace(Refusal(*row), shape=shape_from(*shape))
            for number, (_, row, shape) in spaces
            if row[1]
        },
        sources=Sources(info.fingerprints),
        damage=damage + unsound_notes,
        lots=tables.lots_by_site(),
        outlines=outlines,
    )
