"""Reads a trace again and again while it is written, and decodes each record only once."""

import os
import stat

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.formats.tbt.header import Header, read_header
from tensorblame.formats.tbt.liveness import is_locked
from tensorblame.formats.tbt.reader import open_trace_file, read_open_trace
from tensorblame.formats.tbt.slots import Decoded, Outcome, Records, Tables, read_records
from tensorblame.model.trace import Trace


class Follower:
    """It keeps the file open, and so stays with a trace that is renamed. Close it."""

    def __init__(self, path: str) -> None:
        self._fd, self.path = open_trace_file(path), path
        status = os.fstat(self._fd)
        self.identity = status.st_dev, status.st_ino
        self._header: Header | None = None  # as of the last read
        self._decoder: object = None
        self._length = 0  # of what the decoder has had
        self._has_asked = False

    def close(self) -> None:
        """A request that the job has not taken is withdrawn."""
        if self._fd >= 0:
            if self._has_asked:
                self._set_request(0)
            os.close(self._fd)
        self._fd, self._decoder = -1, None

    @property
    def is_at_path(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return (status.st_dev, status.st_ino) == self.identity

    def read(self) -> Trace | None:
        """None if the job runs, and has written nothing since the last read."""
        try:
            if not self.is_at_path:
                self.path = os.readlink(f"/proc/self/fd/{self._fd}").removesuffix(" (deleted)")
            if read_header(self._fd, self.path) == self._header and is_locked(self._fd):
                return None
            return read_open_trace(self._fd, self.path, self._records)[0]
        except OSError as error:
            raise TensorblameError(f"cannot read {self.path}: {error.strerror}") from None

    def ask_for_scan(self) -> bool:
        """As src/format/scan_request.h says. False if this user or file system may not."""
        self._has_asked = self._set_request(stat.S_IXUSR)
        return self._has_asked

    def _set_request(self, bit: int) -> bool:
        try:
            os.fchmod(self._fd, stat.S_IMODE(os.fstat(self._fd).st_mode) & ~stat.S_IXUSR | bit)
        except OSError:
            return False
        return True

    def _records(self) -> Records:
        before, header = self._header, read_header(self._fd, self.path)
        if not (self._decoder and before and before.generation == header.generation):
            self._decoder, self._length = core.open_decoder(), 0
        self._header = header
        if header.is_intact and (decoded := self._decode_more(header)):
            return Records(header, decoded, None)
        # The writer came in between, or the file is damaged. The usual reader knows both.
        self._decoder = None
        return read_records(self._fd, self.path)

    def _decode_more(self, header: Header) -> Decoded | None:
        def read(size: int) -> bytes:
            piece = os.pread(self._fd, size, header.current.start + self._length)
            self._length += len(piece)
            return piece

        try:
            outcome, reached_clock, tables, *_ = core.decode_more(
                self._decoder, read, header.current.commit
            )
        except OverflowError:
            return None
        if outcome != Outcome.WHOLE or (header.generation and not reached_clock):
            return None
        return Decoded(outcome, reached_clock, Tables(*tables), b"", 0, self._length, None)
