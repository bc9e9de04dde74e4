"""What is kept of one process's trace, so that those of a job need not all be in memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorblame.diagnose import rules
from tensorblame.formats.tbt.family import entries_in, folder_of
from tensorblame.model.diagnosis import Diagnosis
from tensorblame.model.family import Entry
from tensorblame.model.limits import DUMP_ONLY, PARTIAL_PEAK, LimitCode
from tensorblame.model.run_info import Failure, ProcessRole
from tensorblame.model.trace import StepKind, Trace
from tensorblame.oom.failed_device import failed_device
from tensorblame.wording.limits import word_limit

_TOO_BRIEF: set[LimitCode] = {"no-torch", "too-few-steps", "steps-not-counted"}
_PEAK_IN_DOUBT = PARTIAL_PEAK | DUMP_ONLY
_KILL = Failure("", host_available=0, is_kill=True)


class News(NamedTuple):
    """What only its parents know of how a process ended."""

    killed: frozenset[int] = frozenset()  # by the kernel, for lack of memory
    errors: tuple[Failure, ...] = ()  # that a pool or a DataLoader has raised again


_NO_NEWS = News()


@dataclass(frozen=True, kw_only=True, eq=False)
class Member:
    path: str  # empty if it has no file
    diagnosis: Diagnosis
    pid: int | None
    parent: int | None
    role: ProcessRole
    rank: int | None
    world_size: int | None
    job: str
    program: str
    started: float  # 0 if it is not known, as for a snapshot
    last_seen: float
    is_damaged: bool
    is_program: bool
    has_torch: bool
    has_all_steps: bool
    has_all_tensors: bool
    has_run_model: bool  # in a step
    brevity: tuple[str, ...]  # the limit that says so, if it only made too few steps for a verdict
    folder: str | None  # of its children
    entries: tuple[Entry, ...]
    followed: tuple[int, ...]
    foreign_failure: Failure | None = None  # it ended the process, and came from no refusal there
    is_summary: bool = False  # see summaries.py

    @property
    def peak_bytes(self) -> int:
        return peak_bytes(self.diagnosis, on_gpu=uses_gpu(self.diagnosis))


def peak_bytes(diagnosis: Diagnosis, *, on_gpu: bool) -> int:
    peaks = (device.peak_bytes for device in diagnosis.devices if (device.name != "cpu") == on_gpu)
    return max(peaks, default=0)


def uses_gpu(diagnosis: Diagnosis) -> bool:
    return peak_bytes(diagnosis, on_gpu=True) > 0


def killed_for_memory(entries: Collection[Entry]) -> set[int]:
    return {entry.pid for entry in entries if entry.was_killed_for_memory}


def news_of(parents: Collection[Member]) -> News:
    killed = killed_for_memory([entry for parent in parents for entry in parent.entries])
    return News(frozenset(killed), tuple(filter(None, (one.foreign_failure for one in parents))))


def _failure_of(trace: Trace, killed: Collection[int], errors: Sequence[Failure]) -> Failure | None:
    if trace.ended == "killed" and trace.info.pid in killed:
        return replace(_KILL)
    return next((error for error in errors if failed_device(trace, error)[1]), None)


def member_of(path: str, trace: Trace, folder: str | None = None, news: News = _NO_NEWS) -> Member:
    """`folder` is that of its children, if it is not beside the trace."""
    folder = folder or folder_of(trace)
    entries = entries_in(folder) if folder else []
    killed = news.killed | killed_for_memory(entries)
    trace.info.failure = trace.info.failure or _failure_of(trace, killed, news.errors)
    info, found = trace.info, rules.assess(trace)
    diagnosis = rules.diagnosis_of(found)
    is_sound = not (trace.damage or info.had_fault)
    is_brief = is_sound and diagnosis.verdict == "unknown" and not found.faults
    is_brief &= {doubt.code for doubt in found.doubts} <= _TOO_BRIEF
    is_brief &= not any(finding.undecided for finding in diagnosis.findings)
    times = [moment.time_ns for moment in trace.samples[-1:]]
    times += [moment.time_ns for moment in trace.scans[-1:]]
    trains = any(sample.kind is not StepKind.LOOP for sample in trace.samples[-1:])
    return Member(
        path=path,
        diagnosis=diagnosis,
        pid=info.pid,
        parent=info.parent,
        role=info.role,
        rank=info.rank,
        world_size=info.world_size,
        job=info.job,
        program=info.program,
        started=info.started or 0,
        last_seen=info.started + max(times, default=0) / 1e9 if info.started else 0,
        is_damaged=bool(trace.damage),
        is_program=info.is_program,
        has_torch=bool(info.torch) or not trace.knows.holders,
        has_all_steps=trace.knows.whole_run,
        has_all_tensors=is_sound and not _PEAK_IN_DOUBT & {limit.code for limit in found.limits},
        has_run_model=trains or bool(trace.steps and info.modules),
        brevity=tuple(
            word_limit(one) for one in found.doubts if is_brief and one.code in _TOO_BRIEF
        ),
        folder=folder,
        entries=tuple(entries),
        followed=tuple(info.followed),
        foreign_failure=info.failure if diagnosis.oom and not diagnosis.oom.device else None,
    )
