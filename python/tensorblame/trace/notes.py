"""The notes that the Python side keeps in a trace: compressed JSON under a key."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any

RUN_KEY = "run"
SCAN_PREFIX = "scan/"

_LARGEST_NOTE = 64 << 20


@dataclass
class RunInfo:
    program: str = ""
    python: str = ""
    torch: str = ""  # empty until the hooks are in
    origins: list[tuple[str, int]] = field(default_factory=list)
    fingerprints: dict[str, int] = field(default_factory=dict)  # CRC-32 of each source file
    capacities: dict[str, int] = field(default_factory=dict)  # bytes by device
    limits: list[str] = field(default_factory=list)
    finished: bool = False
    error: str | None = None  # the type of the exception that ended the run
    out_of_memory: bool = False


def pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value, default=vars, separators=(",", ":")).encode(), 1)


def unpack(content: bytes) -> Any:
    """Raises ValueError if the note is damaged."""
    inflater = zlib.decompressobj()
    try:
        text = inflater.decompress(content, _LARGEST_NOTE)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("the note is cut short or too large")
    return json.loads(text)
