"""Whether the process that writes a trace still lives, with or without file locks."""

import contextlib
import fcntl
import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensorblame.extension import core

WRITER_KEY = "writer"
_LONGEST_SILENCE = 120  # seconds: far more than the heartbeat's gap, and than clocks differ by

Fate = Literal["running", "killed", "unknown"]


def _process_table() -> str:
    """Names the ids that this process sees, which differ by machine, boot and container."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        parts = (boot, os.uname().nodename, os.readlink("/proc/self/ns/pid"))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    return ""


def _id_and_start(process: int | str) -> tuple[int, int] | None:
    """None if it has ended. The start is in ticks since boot, which no change of the date moves."""
    with contextlib.suppress(OSError):
        before, _, after = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")
        fields = after.split()
        if fields[0] not in b"ZX":
            return int(before.split()[0]), int(fields[19])
    return None


def is_alive(pid: int) -> bool:
    return _id_and_start(pid) is not None


@dataclass(frozen=True)
class Process:
    table: str
    pid: int
    started: int

    @staticmethod
    def this() -> "Process":
        return Process(_process_table(), *_id_and_start("self") or (0, 0))

    def fate(self) -> Fate:
        if not self.table or self.table != _process_table():
            return "unknown"
        return "running" if _id_and_start(self.pid) == (self.pid, self.started) else "killed"


@dataclass(frozen=True)
class Writer:
    """A trace's note on who writes it."""

    process: Process
    has_local_lock: bool  # an flock that was seen to work, on a local file system
    has_heartbeat: bool  # it sets the file's time every few seconds


def is_locked(fd: int) -> bool | None:
    """None where the file system has no locks."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(fd, fcntl.LOCK_UN)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def fate_of(writer: Writer | None, fd: int, was_locked: bool | None) -> Fate:
    """For a trace with no ending. Probe the lock before reading it, as the job may end between."""
    if was_locked:
        return "running"
    if writer is None:  # the first release had only the lock
        return "killed"
    if (fate := writer.process.fate()) != "unknown":
        return fate
    if writer.has_local_lock and was_locked is not None and not core.is_on_network(fd):
        return "killed"
    is_silent = time.time() - os.fstat(fd).st_mtime > _LONGEST_SILENCE
    return "killed" if is_silent and (writer.has_heartbeat or writer.has_local_lock) else "unknown"
