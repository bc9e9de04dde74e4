"""The folder beside a trace, in which the processes below it leave theirs.

It also has a list of the processes that need no trace, with one line of JSON for each.
"""

import contextlib
import json
import os
import re

from tensorblame.formats.tbt.naming import TRACE_SUFFIX
from tensorblame.formats.tbt.notes import from_json, parse_json
from tensorblame.model.family import Entry
from tensorblame.model.trace import Trace

ENTRIES, CLOSED = "processes.jsonl", "closed"
_FOLDER = re.compile(r"[^/\0]*\.children-[0-9a-f]{8}")
_LONGEST_ENTRY, _LONGEST_STEM = 1 << 16, 48


def new_folder_for(trace: str) -> str:
    """The name is unique, so that it stays with a trace that is renamed."""
    folder, name = os.path.split(os.path.realpath(trace))
    stem = os.path.splitext(name)[0][:_LONGEST_STEM]
    return os.path.join(folder, f"{stem}.children-{os.urandom(4).hex()}")


def folder_beside(path: str, name: str) -> str | None:
    """It is not there if no child used torch."""
    is_valid = _FOLDER.fullmatch(name)
    return os.path.join(os.path.dirname(os.path.realpath(path)), name) if is_valid else None


def folder_of(trace: Trace) -> str | None:
    return folder_beside(trace.file, trace.info.children) if trace.file else None


def names_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def has_families(folder: str) -> bool:
    own = filter(_FOLDER.fullmatch, names_in(folder))
    return any(names_in(os.path.join(folder, name)) for name in own)


def own_traces(folder: str) -> dict[str, int]:
    """The paths of those in the folder itself, each with the id of its process."""
    names = (name for name in names_in(folder) if name.endswith(TRACE_SUFFIX))
    pids = ((name, name.partition(".")[0]) for name in names)
    return {os.path.join(folder, name): int(pid) for name, pid in pids if pid.isdecimal()}


def add_entry(folder: str, entry: Entry) -> None:
    """In one write, as others add theirs meanwhile. A failure is passed over."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    with contextlib.suppress(OSError):
        fd = os.open(os.path.join(folder, ENTRIES), flags, 0o600)
        try:
            os.write(fd, f"{json.dumps(vars(entry))}\n".encode())
        finally:
            os.close(fd)


def entries_in(folder: str) -> list[Entry]:
    entries, path = {}, os.path.join(folder, ENTRIES)
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            while line := file.readline(_LONGEST_ENTRY):
                with contextlib.suppress(ValueError, RecursionError):  # a kill may have cut it
                    entry = from_json(Entry, parse_json(line))
                    entries[entry.pid, entry.started] = entry
    return list(entries.values())


def traces_of(folder: str, entries: list[Entry]) -> list[str]:
    elsewhere = (os.path.join(folder, entry.file) for entry in entries if entry.file)
    return [*own_traces(folder), *dict.fromkeys(map(os.path.normpath, elsewhere))]


def traces_below(trace: Trace) -> list[str]:
    """A child that called profile() itself may have more below its own."""
    folder = folder_of(trace)
    return traces_of(folder, entries_in(folder)) if folder else []


def remove_folder(folder: str) -> None:
    """Only what was written by tensorblame goes."""
    for name in names_in(folder):
        path = os.path.join(folder, name)
        if _FOLDER.fullmatch(name) and not os.path.islink(path):
            remove_folder(path)
    for path in (*own_traces(folder), os.path.join(folder, ENTRIES), os.path.join(folder, CLOSED)):
        with contextlib.suppress(OSError):
            os.unlink(path)
    with contextlib.suppress(OSError):
        os.rmdir(folder)
