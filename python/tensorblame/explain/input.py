"""Opens a log and hands it over in chunks, whatever it is packed in."""

import contextlib
import gzip
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

from tensorblame.errors import TensorblameError

CHUNK = 64 << 10
_LARGEST_PARSED_NOTEBOOK = 8 << 20  # a larger one is searched as text, to bound the memory
_NOTEBOOK = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:cells|metadata|nbformat)"')
# Even one line repeated for ever packs less tightly. The ratio counts only past this much text.
_MOST_INFLATION, _FREELY_INFLATED = 600, 32 << 20
_GZIP = b"\x1f\x8b"
# To search these would give a false "no error found".
_NOT_TEXT = {
    rb"PK\x03\x04|\xfd7zXZ\0|BZh\d1AY|\x28\xb5\x2f\xfd|7z\xbc\xaf": (
        "is an archive: unpack it, or pipe the log to `tensorblame explain -`"
    ),
    rb"\x89PNG|\xff\xd8\xff|%PDF-": "is a picture or a PDF: copy the error as text",
    rb"\x89TBLAME": "is a trace, not a log: read it with `tensorblame report`",
    rb"\x80[\x02-\x05]": "is a pickle, not a log: read a snapshot with `tensorblame report`",
}


class _Rewound(io.BufferedIOBase):
    """A stream from its start, though `first` has been read from it. A pipe cannot seek."""

    def __init__(self, first: bytes, rest: IO[bytes]) -> None:
        self._first, self._rest = io.BytesIO(first), rest
        self.bytes_read = 0

    def read(self, size: int | None = -1) -> bytes:
        data = self._first.read(size)
        data += self._rest.read(-1 if size is None or size < 0 else size - len(data))
        self.bytes_read += len(data)
        return data


def _unzipped(packed: _Rewound, name: str) -> Iterator[bytes]:
    """A file that its job did not finish gives as much as it has."""
    with gzip.GzipFile(fileobj=packed, mode="rb") as file, contextlib.suppress(EOFError):
        unpacked_bytes = 0
        while text := file.read1(CHUNK):  # read() would lose the text just before a cut
            unpacked_bytes += len(text)
            if unpacked_bytes > _FREELY_INFLATED + packed.bytes_read * _MOST_INFLATION:
                raise TensorblameError(
                    f"{name} unpacks to over {_MOST_INFLATION} times its size. If it is a log, "
                    "pipe it through zcat to `tensorblame explain -`"
                )
            yield text


def _cell_outputs(notebook: Any) -> Iterator[str]:
    """Code and prose may quote errors that never happened, so only outputs count."""
    for cell in notebook["cells"]:
        for output in cell.get("outputs", ()):
            yield "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
            yield from output.get("traceback", ())
            if "ename" in output:
                yield f"{output['ename']}: {output.get('evalue', '')}"


def _from_notebook(chunks: Iterator[bytes]) -> Iterator[bytes]:
    text = b"".join(itertools.islice(chunks, _LARGEST_PARSED_NOTEBOOK // CHUNK))
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        text = "\n".join([*_cell_outputs(json.loads(text)), ""]).encode(errors="replace")
    for start in range(0, len(text), CHUNK):
        yield text[start : start + CHUNK]
    yield from chunks


def _unpacked(file: IO[bytes], name: str) -> Iterator[bytes]:
    first = file.read(CHUNK)
    for signature, complaint in _NOT_TEXT.items():
        if re.match(signature, first):
            raise TensorblameError(f"{name} {complaint}")
    if first.startswith(_GZIP):
        return _unzipped(_Rewound(first, file), name)
    chunks = itertools.chain([first], iter(lambda: file.read(CHUNK), b""))
    return _from_notebook(chunks) if _NOTEBOOK.match(first) else chunks


def chunks_of(path: str) -> Iterator[bytes]:
    """The bytes of a file, or of stdin if the path is `-`."""
    name = "standard input" if path == "-" else path
    try:
        if path != "-":
            with open(path, "rb") as file:
                yield from _unpacked(file, name)
        elif sys.stdin is None:
            raise TensorblameError(f"cannot read {name}: it is closed")
        else:
            yield from _unpacked(sys.stdin.buffer, name)
    except (zlib.error, gzip.BadGzipFile):
        raise TensorblameError(f"cannot read {name}: its gzip data is damaged") from None
    except OSError as error:
        if "out of memory" in path.lower():
            raise TensorblameError(
                "LOG names a file: to paste the error itself, run `tensorblame explain -`"
            ) from None
        raise TensorblameError(f"cannot read {name}: {error.strerror}") from None
