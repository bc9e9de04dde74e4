"""Reads the figures that follow the opening words of a message, in squeezed text.

Each figure is read by the words on both sides of it. Other output in the middle of a message
therefore loses a figure, and does not change one.
"""

import dataclasses
import functools
import re
import string
from collections.abc import Mapping
from typing import Any

from tensorblame.explain.templates import AMOUNT_FIELDS
from tensorblame.model.log import Form, Message
from tensorblame.redact.words import is_plain

_SIZE = r"(\d{1,20}(?:\.\d{1,3})?)(bytes|[KMGTPE]i?B|kB)"
_UNITS = "BKMGTPE"  # MPS and the kernel write GB and kB, and mean powers of 1024
_DEVICE_TYPES = {"HIP": "cuda", "XPU": "xpu", "NPU": "npu", "MUSA": "musa"}
_LONGEST_HINT = 250
_NOT_AVAILABLE = 1 << 63  # 2**64 bytes stands for "unknown" or "no limit"


@functools.cache
def _compiled(wording: str) -> re.Pattern[str]:
    return re.compile(wording.replace("SIZE", _SIZE), re.VERBOSE)


def _bytes(number: str, unit: str) -> int | None:
    scale = 1 << 10 * _UNITS.index(unit[0].upper())
    count = round(float(number) * scale) if "." in number else int(number) * scale
    return count if count < _NOT_AVAILABLE else None


def _size(text: str, *wordings: str) -> int | None:
    """None also if the text gives two values: two processes' messages are then mixed."""
    found = {_bytes(*size) for wording in wordings for size in _compiled(wording).findall(text)}
    return found.pop() if len(found) == 1 else None


def _number(text: str, wording: str) -> int | None:
    found = _compiled(wording).search(text)
    return int(found[1]) if found else None


def _device(text: str, wording: str, backend: str = "CUDA") -> str | None:
    index = _number(text, wording)
    return None if index is None else f"{_DEVICE_TYPES.get(backend, 'cuda')}:{index}"


def _before_2_1(backend: str, text: str) -> Message:
    allocated = _size(text, "capacity; SIZE already allocated")
    reserved = _size(text, "; SIZE reserved in total")
    unallocated = _size(text, "free; SIZE cached")  # up to 1.3; it leaves the tensors out
    if allocated is not None and reserved is not None and reserved >= allocated:
        unallocated = reserved - allocated
    limit = _size(text, "free; SIZE allowed")
    return Message(
        form=Form.ALLOCATOR,
        backend=backend,
        device=_device(text, r"\( [GN]PU (\d{1,3}) ;", backend),
        requested=_size(text, "Tried to allocate SIZE"),
        total=_size(text, "; SIZE total capacity"),
        free=_size(text, "(?:allocated|active); SIZE free"),
        allocated=allocated,
        unallocated=unallocated,
        limit=limit,
        may_hide_limit=limit is None and _size(text, "free; SIZE (?:reserved|cached)") is None,
        is_before_2_1=backend != "NPU",  # which has kept this form
    )


def allocator(text: str) -> Message:
    backend = next((name for name in _DEVICE_TYPES if text.startswith(name)), "CUDA")
    text, _, hint = text.partition("Ifreserved")  # the hint ends the figures
    if ("(GPU" in text or "(NPU" in text) and "hasatotal" not in text:
        return _before_2_1(backend, text)
    limit = _size(text, r"(?:free|use) \. SIZE allowed")
    clauses = _compiled(r"Process (\d{1,10}) has SIZE memory").findall(text)
    processes = tuple((int(pid), use) for pid, *size in clauses if (use := _bytes(*size)))
    process_use = _size(text, "this process has SIZE memory")
    # From 2.1 to at least 2.4, a limit is not printed. Only the hint tells a recent version.
    is_recent = re.search(r"PYTORCH_ALLOC_CONF|//docs\.pytorch", hint[:_LONGEST_HINT])
    # NVML gives no process sizes on Windows and WSL, where refusals with memory free are common.
    is_like_windows = backend == "CUDA" and not processes and process_use is None
    is_unbroken = re.search(r"(?:free|use)\.Oftheallocated", text)
    return Message(
        form=Form.ALLOCATOR,
        backend=backend,
        device=_device(text, r"[GN]PU (\d{1,3}) has", backend),
        requested=_size(text, "Tried to allocate SIZE"),
        total=_size(text, "total capaci?ty of SIZE"),
        free=_size(text, "of which SIZE is free"),
        allocated=_size(text, "allocated memory SIZE is allocated"),
        unallocated=_size(text, ", and SIZE is reserved"),
        private_pools=_size(text, "with SIZE allocated in private pools"),
        limit=limit,
        may_hide_limit=limit is None and not (is_unbroken and is_recent),
        is_like_windows=bool(is_unbroken and is_like_windows),
        process_use=process_use,
        processes=processes,
    )


def async_allocator(text: str) -> Message:
    limit_wording = r"memory fraction\) : SIZE"
    return Message(
        form=Form.ASYNC_ALLOCATOR,
        device=_device(text, r"Allocation on device (\d{1,3}) would"),
        requested=_size(text, "Requested : SIZE"),
        total=_size(text, "Device limit : SIZE"),
        free=_size(text, r"according to CUDA\) : SIZE"),
        allocated=_size(text, "Currently allocated : SIZE"),
        limit=_size(text, limit_wording),
        may_hide_limit=len(set(_compiled(limit_wording).findall(text))) != 1,
    )


def early_rejection(text: str) -> Message:
    return Message(form=Form.EARLY_REJECTION, requested=_size(text, "Requested size: SIZE"))


def allocator_warning(text: str) -> Message:
    return Message(
        form=Form.ALLOCATOR_WARNING,
        device=_device(text, r"on device (\d{1,3}) while"),
        requested=_number(text, r"trying to (?:allocate|map) (\d{1,19}) bytes"),
        free=_number(text, r"\(free: (\d{1,19}),"),
        total=_number(text, r", total: (\d{1,19})\)"),
        may_hide_limit=True,
    )


def mps(text: str) -> Message:
    allocated = _size(text, "MPS allocated: SIZE")
    other = _size(text, "other allocations: SIZE")
    return Message(
        form=Form.MPS,
        backend="MPS",
        device="mps",
        requested=_size(text, "Tried to allocate SIZE"),
        allocated=allocated,
        process_use=None if allocated is None or other is None else allocated + other,
        limit=_size(text, "max allowed: SIZE"),
    )


def _amount(text: str, unit: str) -> int | None:
    number = text.rstrip(string.ascii_letters)
    return _bytes(number.replace(",", ""), unit or text[len(number) :]) or None


def _plain_name(name: str | None) -> str | None:
    """A process may set its own, to a job's title or a part of its arguments."""
    return name if name and is_plain(name.replace(":", ".")) else None


def with_placeholders(message: Message, found: Mapping[str, str]) -> Message:
    """Fill in what the groups of a template's pattern have matched."""
    fields: dict[str, Any] = {}
    for group, text in found.items():
        field, _, unit = group.partition("__")
        if field in AMOUNT_FIELDS:
            fields[field] = _amount(text, unit)
    if "pid" in found:
        fields["victim"] = (_plain_name(found.get("name")), int(found["pid"]))
    if "used" in found and (quota := float(found["quota"].replace(",", ""))):
        fields["share_of_limit"] = float(found["used"].replace(",", "")) / quota
    if "tokens" in found:
        fields["tokens"] = int(found["tokens"])
    return dataclasses.replace(message, **fields)


def wrapper(text: str) -> Message:
    wording = r"^Caught OutOfMemoryError in replica \d+ on device (\d{1,3}) \."
    return Message(form=Form.WRAPPER, device=_device(text, wording))


def math_library(text: str) -> Message:
    vendor = "hip" if text.startswith("HIP") else "cu"
    library = text.partition("_")[0][len(vendor) :]
    backend = "HIP" if vendor == "hip" else "CUDA"
    return Message(form=Form.MATH_LIBRARY, backend=backend, subject=vendor + library)


def kernel_kill(text: str) -> Message:
    victim = _compiled(r"Kill(?:ed)? process (\d{1,10}) \( ([^()]{1,30}) \)").search(text)
    anonymous, shared = _size(text, "anon-rss: SIZE"), _size(text, "shmem-rss: SIZE")
    return Message(
        form=Form.LIMIT_KILL if text.startswith("Memorycgroup") else Form.KERNEL_KILL,
        victim=(_plain_name(victim[2]), int(victim[1])) if victim else None,
        process_use=None if anonymous is None else anonymous + (shared or 0),
    )
