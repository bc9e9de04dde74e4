"""Keeps a job of very many children from filling the disk with traces that all say the same."""

import contextlib
import os
from collections import Counter
from collections.abc import Hashable

from tensorblame.errors import TensorblameError
from tensorblame.formats.opening import open_run
from tensorblame.formats.tbt.family import add_entry, own_traces
from tensorblame.formats.tbt.liveness import is_alive
from tensorblame.job.members import Member, member_of, uses_gpu
from tensorblame.model.family import Entry

_UNTOUCHED, _KEPT_OF_EACH_KIND, _HIGHER_PEAK = 16, 4, 1.1


def _kind(member: Member) -> Hashable:
    own = member.diagnosis
    findings = frozenset((one.fingerprint, one.severity, one.undecided) for one in own.findings)
    state = own.verdict, bool(member.brevity), member.has_run_model, member.has_all_tensors
    return member.role, member.rank, uses_gpu(own), own.oom and own.oom.cause, state, findings


def _entry(member: Member, pid: int) -> Entry:
    return Entry(
        pid=pid,
        started=member.started,
        parent=member.parent,
        role=member.role,
        rank=member.rank,
        verdict=member.diagnosis.verdict,
        peak_bytes=member.peak_bytes,
        uses_gpu=uses_gpu(member.diagnosis),
        fingerprints=tuple(finding.fingerprint for finding in member.diagnosis.findings),
    )


class Folding:
    """Of the children that have ended, a few of each kind keep their traces, and so does one with
    a higher peak than theirs. Each of the others becomes a line in the folder's list."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._kept: set[str] = set()
        self._counts: Counter[Hashable] = Counter()
        self._peaks: dict[Hashable, int] = {}

    def fold(self, most: int | None = None) -> None:
        """It reads no more than `most` traces."""
        traces = own_traces(self._folder)
        if len(traces) > _UNTOUCHED:
            ended = (path for path, pid in traces.items() if not is_alive(pid))
            for path in [path for path in ended if path not in self._kept][:most]:
                self._kept.add(path)
                with contextlib.suppress(TensorblameError, OSError):
                    self._fold(member_of(path, open_run(path)), traces[path])

    def _fold(self, member: Member, pid: int) -> None:
        kind = _kind(member)
        self._counts[kind] += 1
        highest = self._peaks.get(kind, 0)
        is_news = (
            self._counts[kind] <= _KEPT_OF_EACH_KIND or member.peak_bytes > highest * _HIGHER_PEAK
        )
        if is_news or (member.folder and os.path.exists(member.folder)):
            self._peaks[kind] = max(highest, member.peak_bytes)
        else:
            add_entry(self._folder, _entry(member, pid))
            os.unlink(member.path)
            self._kept.remove(member.path)
