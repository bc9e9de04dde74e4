"""A rank of a large job leaves its diagnosis at the end of its trace, for a quick merge.

It has none of the program's source, and no detail of the devices. So it only says which ranks have
what, and those whose figures a report shows are still read whole.
"""

import contextlib
import json
import os
from dataclasses import replace

from tensorblame.formats.tbt.family import entries_in, folder_beside
from tensorblame.formats.tbt.notes import from_json, parse_json
from tensorblame.formats.tbt.trailer import add_trailer, read_trailer
from tensorblame.job.members import Member, member_of
from tensorblame.model.diagnosis import Device
from tensorblame.model.trace import Trace

LARGE_JOB = 32  # ranks


def is_large(world_size: int | None) -> bool:
    return (world_size or 0) >= LARGE_JOB


def leave_summary(path: str, trace: Trace) -> None:
    """Does nothing for a rank of a small job, or one that may still run."""
    if not is_large(trace.info.world_size) or trace.ended in ("running", "unknown"):
        return
    member = member_of("", replace(trace, sources=trace.sources.unquoted()))
    devices = (Device(one.name, one.peak_bytes, one.live_bytes) for one in member.diagnosis.devices)
    summary = replace(
        member,
        diagnosis=replace(member.diagnosis, devices=tuple(devices)),
        folder=trace.info.children,
        entries=(),
    )
    add_trailer(path, json.dumps(summary, default=vars).encode())


def read_summary(path: str) -> Member | None:
    if not os.path.isfile(path) or not (content := read_trailer(path)):
        return None
    with contextlib.suppress(ValueError, RecursionError):  # another release may have other fields
        member = from_json(Member, parse_json(content))
        folder = folder_beside(path, member.folder or "")
        entries = tuple(entries_in(folder)) if folder else ()
        return replace(member, path=path, folder=folder, entries=entries, is_summary=True)
    return None
