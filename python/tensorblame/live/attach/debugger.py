"""Has another CPython process run a short text between two bytecodes.

gdb stops the process, adds a pending call to its queue and lets go, much as sys.remote_exec does.
It calls no function there, sets no breakpoint and restores no registers. So it does not matter what
each thread was doing, or whether the binary has symbols, and no state of the process is half done
if gdb ends early.
"""

import contextlib
import itertools
import mmap
import os
import platform
import shutil
import signal
import struct
import subprocess
import tempfile
from typing import NamedTuple

from tensorblame.extension import core
from tensorblame.live.attach.target import Target

_TIMEOUT = 20  # seconds
_LOADED, _WRITABLE = 1, 2  # ELF's PT_LOAD and PF_W
_SETTINGS = """\
set confirm off
set language c
set sysroot /dev/null
set auto-solib-add off
set may-insert-breakpoints off
handle SIGINT pass
"""
# A thread that waits for a Python lock, as in Thread.join(), makes pending calls if that wait is
# interrupted. This ends a futex wait that would be restarted with EINTR, as any signal does.
_INTERRUPT_WAIT = {
    "x86_64": "if $orig_rax == 202 && ($rax == -512 || $rax == -516)\nset $rax = -4\nend\n"
}


class Queue(NamedTuple):
    """Where the pending calls are. The addresses are this process's."""

    interpreter_at: int  # the address of a pointer
    breaker_owner_at: int  # likewise
    function: int  # PyRun_SimpleString
    lock: int  # these five are offsets in the interpreter
    has_calls: int
    first: int
    last: int
    calls: int
    breaker: int  # the offset in its owner of what makes a thread look at the queue
    call_size: int
    capacity: int
    breaker_bit: int
    unlocked: int  # the lock's first byte while it is free
    lock_is_pointer: int


def has_gdb() -> bool:
    return shutil.which("gdb") is not None


def _unused_bytes(target: Target, base: int, count: int) -> int | None:
    """The address of so many in the ELF file that is loaded at `base`. They lie between the end of
    a read-only segment and that of its page."""
    with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
        table, size, length = struct.unpack("<32xQ14xHH", os.pread(memory.fileno(), 58, base))
        headers = os.pread(memory.fileno(), size * length, base + table)
    segments = [row for row in struct.iter_unpack("<II8xQ16xQ8x", headers) if row[0] == _LOADED]
    shift = base - segments[0][2] // mmap.PAGESIZE * mmap.PAGESIZE
    for (_, flags, start, size), (_, _, next_start, _) in itertools.pairwise(segments):
        first = -(-(start + size) // 8) * 8
        last_page = (first + count - 1) // mmap.PAGESIZE
        is_in_page = last_page == (start + size - 1) // mmap.PAGESIZE
        if not flags & _WRITABLE and is_in_page and last_page < next_start // mmap.PAGESIZE:
            return int(shift + first)
    return None


def _place_for(target: Target, base: int, count: int) -> int:
    """In the interpreter's file if it has room, and else in the C library's."""
    in_libc = [mapping.start for mapping in target.mappings if mapping.name.startswith("libc.so")]
    for start in (base, *in_libc[:1]):
        if place := _unused_bytes(target, start, count):
            return place
    raise target.refusal("this build of Python leaves no unused bytes for the request")


def _commands(target: Target, text: bytes) -> str:
    """The call is complete before the queue shows it. One that is queued already stays."""
    fields = core.locate_pending_calls()
    if fields is None:
        raise target.refusal(
            "tensorblame was built for another release of this Python. Install it again from "
            "its source, with `pip install --force-reinstall --no-deps .` in that folder."
        )
    queue = Queue(*fields)
    base, function = target.address_of(queue.function)
    text += bytes(8 - len(text) % 8)
    place = _place_for(target, base, len(text))
    words = enumerate(struct.iter_unpack("<q", text))
    stores = "\n".join(f"set *(long *){place + 8 * index} = {word}" for index, (word,) in words)
    lock = f"$queue + {queue.lock}"
    lock = f"*(long *)({lock})" if queue.lock_is_pointer else lock
    return f"""\
set $queue = *(long *){target.address_of(queue.interpreter_at)[1]}
set $last = (int *)($queue + {queue.last})
if *(unsigned char *)({lock}) == {queue.unlocked}
{stores}
if *(int *)($queue + {queue.first}) == *$last
set $call = (long *)($queue + {queue.calls} + *$last * {queue.call_size})
set $call[0] = {function}
set $call[1] = {place}
set *$last = ($last[0] + 1) % {queue.capacity}
set *(int *)($queue + {queue.has_calls}) = 1
end
set $breaker = (int *)(*(long *){target.address_of(queue.breaker_owner_at)[1]} + {queue.breaker})
set *$breaker = *$breaker | {queue.breaker_bit}
end
"""


def _run_gdb(target: Target, commands: str) -> None:
    """It has a session and files of its own, so it finishes whatever becomes of this process."""
    arguments = ["--nx", "--batch", "--readnever", "-iex", "set auto-load off", "-x", "/dev/stdin"]
    with tempfile.TemporaryFile("w") as script, tempfile.TemporaryFile() as errors:
        script.write(f"{_SETTINGS}attach {target.pid}\n{commands}detach\n")
        script.seek(0)
        gdb = subprocess.Popen(
            ["gdb", *arguments],
            stdin=script,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=os.environ | {"DEBUGINFOD_URLS": ""},
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            gdb.wait(_TIMEOUT)
        if gdb.returncode is None or gdb.returncode < 0:
            gdb.kill()
            gdb.wait()
            with contextlib.suppress(OSError):
                os.kill(target.pid, signal.SIGCONT)  # gdb's SIGSTOP may still be on its way
            raise target.refusal("gdb could not stop it. It may be waiting for a disk.")
        if gdb.returncode and target.is_alive:
            errors.seek(0)
            last = errors.read().decode(errors="replace").strip().splitlines()[-1:]
            raise target.refusal(f"gdb failed: {''.join(last) or gdb.returncode}")


def queue_text(target: Target, text: str, *, interrupts_wait: bool) -> None:
    """It is not queued if the stop finds the queue in use, so call it again until the text has run.

    The text must not raise, since the job would get a SystemError."""
    if not has_gdb():
        raise target.refusal(
            "before Python 3.14 that needs gdb, which is not on PATH. Install it with `apt-get "
            "install gdb`, `dnf install gdb` or `conda install -c conda-forge gdb`."
        )
    interrupt = _INTERRUPT_WAIT.get(platform.machine(), "") if interrupts_wait else ""
    _run_gdb(target, _commands(target, text.encode()) + interrupt)
