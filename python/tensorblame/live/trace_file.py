"""Creates the file that a recording is written to."""

import contextlib
import fcntl
import os
import stat
import tempfile

from tensorblame.errors import TensorblameError
from tensorblame.trace.header import is_being_written, is_trace

_FLAGS = os.O_RDWR | os.O_CLOEXEC | os.O_NONBLOCK


def _open_empty(path: str) -> int:
    fd = os.open(path, _FLAGS | os.O_CREAT, 0o600)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or (status.st_size and not is_trace(fd)):
            raise TensorblameError(f"{path} exists and is not a trace, so it is left as it is")
        if is_being_written(fd):
            raise TensorblameError(f"another process is still writing the trace {path}")
        if status.st_size == 0:
            return os.dup(fd)
    finally:
        os.close(fd)
    # A new file, because cutting short the old one would crash whoever has it mapped.
    target = os.path.realpath(path)
    os.unlink(target)
    return os.open(target, _FLAGS | os.O_CREAT | os.O_EXCL, 0o600)


def create_trace_file(path: str | None) -> int:
    """Return the descriptor of an empty, locked file. With no path, it is gone once closed."""
    try:
        if path is None:
            with tempfile.TemporaryFile(prefix="tensorblame-") as file:
                return os.dup(file.fileno())
        fd = _open_empty(path)
    except OSError as error:
        where = path or "in the temporary folder"
        raise TensorblameError(f"cannot write the trace {where}: {error.strerror}") from None
    with contextlib.suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return fd
