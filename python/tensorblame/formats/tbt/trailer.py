"""Bytes after the slots of a trace that nobody writes any more, which can be read by themselves."""

import contextlib
import os
import struct
import zlib

from tensorblame.errors import TensorblameError
from tensorblame.formats.tbt.header import read_header
from tensorblame.units import MIB

_MAGIC = b"TBLAMEND"
_FOOTER = struct.Struct("<QI8s")  # the commit of the current slot, the length, the magic
_LONGEST = 4 * MIB  # unpacked


def read_trailer(path: str) -> bytes | None:
    """None unless it is whole, and was written for the trace as that is now."""
    errors = OSError, TensorblameError, struct.error, zlib.error
    with contextlib.suppress(*errors), open(path, "rb") as file:
        header = read_header(file.fileno(), path)
        end = file.seek(-_FOOTER.size, os.SEEK_END)
        commit, length, magic = _FOOTER.unpack(file.read())
        if (magic, commit) == (_MAGIC, header.current.commit) and length <= min(end, _LONGEST):
            file.seek(end - length)
            inflater = zlib.decompressobj()
            content = inflater.decompress(file.read(length), _LONGEST)
            return content if inflater.eof else None
    return None


def add_trailer(path: str, content: bytes) -> None:
    """A failure is passed over, as a trace is whole without one."""
    packed = zlib.compress(content)
    with contextlib.suppress(OSError, TensorblameError), open(path, "rb+") as file:
        header = read_header(file.fileno(), path)
        if file.seek(0, os.SEEK_END) >= header.current.start + header.current.length:
            file.write(packed + _FOOTER.pack(header.current.commit, len(packed), _MAGIC))
