"""Makes one diagnosis of those of a job's ranks."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from tensorblame.formats.tbt.naming import split_at_rank
from tensorblame.job.members import Job, Member, jobs_among, numbered
from tensorblame.job.odd_ranks import Comparison, peak_bytes, uses_gpu
from tensorblame.model.diagnosis import Device, Diagnosis, Finding, Rank, Verdict, sort_key
from tensorblame.model.limits import Limit, LimitCode
from tensorblame.model.ranks import Difference
from tensorblame.model.trace import Ending
from tensorblame.wording.limits import word_limit
from tensorblame.wording.ranks import rank_names, span_names, word_difference

_MOST_NAMED = 5
# When one rank fails, the launcher kills the others.
_ENDINGS_BY_WEIGHT: tuple[Ending, ...] = ("running", "error", "killed", "unknown", "finished")


def _row(rank: int, path: str | None, own: Diagnosis, peak: int) -> Rank:
    return Rank(
        rank=rank, file=path, verdict=own.verdict, ended=own.ended, steps=own.steps, peak_bytes=peak
    )


def as_one_rank(
    diagnosis: Diagnosis, rank: int | None, world_size: int | None, path: str | None
) -> Diagnosis:
    """Says whose diagnosis it is, if it is a rank's."""
    if rank is None:
        return diagnosis
    row = _row(rank, path, diagnosis, peak_bytes(diagnosis, on_gpu=uses_gpu(diagnosis)))
    return replace(diagnosis, world_size=world_size, ranks=(row,))


def _identity(finding: Finding) -> Hashable:
    """Each rank has its own GPU, and each machine may have the code in another folder."""
    lines = [(os.path.basename(at.file), at.line) for at in finding.allocated_at[:1]]
    grows, on_cpu = finding.bytes_per_step is not None, finding.device == "cpu"
    return finding.kind, finding.severity, grows, on_cpu, finding.holder or tuple(lines)


def _findings(diagnoses: Mapping[int, Diagnosis]) -> tuple[Finding, ...]:
    alike: dict[Hashable, dict[int, Finding]] = {}
    for rank, diagnosis in diagnoses.items():
        seen: Counter[Hashable] = Counter()  # what one rank tells apart stays apart
        for finding in diagnosis.findings:
            seen[identity := _identity(finding)] += 1
            alike.setdefault((identity, seen[identity]), {})[rank] = finding
    worst = (replace(max(own.values(), key=sort_key), ranks=(*own,)) for own in alike.values())
    return tuple(sorted(worst, key=sort_key, reverse=True))


def _devices(diagnoses: Mapping[int, Diagnosis]) -> tuple[Device, ...]:
    fullest: dict[str, Device] = {}
    for rank, diagnosis in diagnoses.items():
        for device in diagnosis.devices:
            if device.name not in fullest or device.peak_bytes > fullest[device.name].peak_bytes:
                fullest[device.name] = replace(device, rank=rank)
    return tuple(sorted(fullest.values(), key=lambda one: (one.name == "cpu", -one.peak_bytes)))


def _limits(diagnoses: Mapping[int, Diagnosis]) -> Iterator[str]:
    alike: dict[str, list[int]] = {}
    for rank, diagnosis in diagnoses.items():
        for limit in dict.fromkeys(diagnosis.limits):
            alike.setdefault(limit, []).append(rank)
    for limit, ranks in alike.items():
        is_shared = len(ranks) == len(diagnoses) > 1
        yield limit if is_shared else f"{rank_names(ranks).capitalize()}: {limit}"


def _gaps(ranks: Sequence[int], world_size: int | None) -> list[range]:
    ends = zip([-1, *ranks], [*ranks, world_size or 0], strict=True)
    return [gap for before, after in ends if (gap := range(before + 1, after))]


def _verdict(rows: Sequence[Rank], *, is_whole: bool) -> Verdict:
    verdicts = {row.verdict for row in rows}
    if "problem" in verdicts:
        return "problem"
    return "healthy" if verdicts == {"healthy"} and is_whole else "unknown"


def _merged(members: Mapping[int, Member], *, is_whole: bool) -> Diagnosis:
    diagnoses = {rank: member.diagnosis for rank, member in members.items()}
    findings = _findings(diagnoses)
    has_all_steps = all(member.has_all_steps for member in members.values())
    comparison = Comparison(diagnoses, findings, by_steps=has_all_steps)

    def row_of(rank: int) -> Rank:
        row = _row(rank, members[rank].path, diagnoses[rank], comparison.peaks[rank])
        # The figures of a damaged trace stop where the file does.
        found = (
            [Difference("damaged")] if members[rank].is_damaged else comparison.differences(rank)
        )
        return replace(row, differences=tuple(map(word_difference, dict.fromkeys(found))))

    def weight(row: Rank) -> tuple[object, ...]:
        own, is_sound = diagnoses[row.rank], not members[row.rank].is_damaged
        problems = [sort_key(finding) for finding in own.findings if finding.severity == "problem"]
        return own.oom is not None, problems[:1], is_sound, bool(row.differences), row.peak_bytes

    rows = sorted(map(row_of, members), key=weight, reverse=True)
    first = diagnoses[rows[0].rank]
    ran_out = tuple(rank for rank, diagnosis in diagnoses.items() if diagnosis.oom)
    return replace(
        first,
        verdict=_verdict(rows, is_whole=is_whole),
        conclusive=is_whole and all(own.conclusive for own in diagnoses.values()),
        steps=max(row.steps for row in rows),
        ended=min((row.ended for row in rows), key=_ENDINGS_BY_WEIGHT.index),
        devices=_devices(diagnoses),
        findings=findings,
        oom=first.oom and replace(first.oom, ranks=ran_out),
        limits=tuple(_limits(diagnoses)),
        world_size=members[rows[0].rank].world_size,
        ranks=tuple(rows),
    )


def _at_most_few(limits: Sequence[Limit], for_rest: LimitCode) -> list[Limit]:
    rest = len(limits) - _MOST_NAMED
    return [*limits[:_MOST_NAMED], *[Limit(for_rest, amount=rest)] * (rest > 0)]


def _left_out(jobs: Sequence[Job]) -> list[Limit]:
    limits = []
    for job in sorted(jobs, key=lambda job: all(m.diagnosis.verdict != "problem" for m in job)):
        worst = max(job, key=lambda m: (bool(m.diagnosis.oom), m.diagnosis.verdict == "problem"))
        code: LimitCode = "other-job"
        if worst.diagnosis.verdict == "problem":
            code = "other-job-ran-out" if worst.diagnosis.oom else "other-job-has-problem"
        limits.append(Limit(code, worst.path, len(job) - 1))
    return _at_most_few(limits, "more-jobs")


def _unread(unreadable: Mapping[str, str], present: Sequence[int]) -> list[Limit]:
    limits = []
    for path, reason in unreadable.items():
        rank = split_at_rank(path)[1]
        code: LimitCode = "file-unreadable" if rank in (None, *present) else "rank-unreadable"
        limits.append(Limit(code, amount=rank or 0, detail=reason.removesuffix(".")))
    return _at_most_few(limits, "more-unreadable")


def merge(
    members: Sequence[Member], named: Sequence[str], unreadable: Mapping[str, str]
) -> tuple[Diagnosis, list[str]]:
    """The diagnosis of the latest job, and the paths of its files, the most telling first.

    `named` are the paths that the user gave, and `unreadable` has the reason for each file.
    """
    job, *others = jobs_among(members, named)
    job, remarks = numbered(job)
    by_rank = dict(sorted((member.rank, member) for member in job if member.rank is not None))
    gaps = _gaps([*by_rank], job[0].world_size)
    if gaps:
        remarks.append(Limit("ranks-missing", span_names(gaps)))
    remarks += [*_unread(unreadable, [*by_rank]), *_left_out(others)]
    # Without a world size, a file that cannot be read may be the rank that matters.
    is_whole = not gaps and (job[0].world_size is not None or not unreadable)
    diagnosis = _merged(by_rank, is_whole=is_whole) if by_rank else job[0].diagnosis
    paths = [row.file for row in diagnosis.ranks if row.file] or [job[0].path]
    return replace(diagnosis, limits=(*map(word_limit, remarks), *diagnosis.limits)), paths
