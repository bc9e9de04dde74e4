"""Makes one diagnosis of those of a job's processes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tensorblame.job.findings import merged_findings, worst_hit
from tensorblame.job.gaps import gaps_in, left_out, unread
from tensorblame.job.jobs import jobs_among, numbered, standing_for
from tensorblame.job.members import Member, News, peak_bytes, uses_gpu
from tensorblame.job.odd_ranks import Comparison
from tensorblame.job.roster import Roster
from tensorblame.job.tree import Read, Tree
from tensorblame.model.diagnosis import (
    Device,
    Diagnosis,
    Finding,
    OutOfMemory,
    Process,
    Rank,
    Verdict,
    sort_key,
)
from tensorblame.model.family import Entry
from tensorblame.model.ranks import Difference
from tensorblame.model.trace import Ending
from tensorblame.wording.limits import word_limit
from tensorblame.wording.ranks import process_names, word_difference

_MOST_LISTED = 32  # of the processes that have no trace
# When one rank fails, the launcher kills the others.
_ENDINGS_BY_WEIGHT: tuple[Ending, ...] = ("running", "error", "killed", "unknown", "finished")


def _weight(member: Member) -> tuple[object, ...]:
    own = member.diagnosis
    problems = [sort_key(finding) for finding in own.findings if finding.severity == "problem"]
    saw_refusal = bool(own.oom and own.oom.device)  # a parent may raise its child's error again
    return saw_refusal, own.oom is not None, problems[:1], not member.is_damaged


def _ranks(by_rank: Mapping[int, Member], findings: Sequence[Finding]) -> list[Rank]:
    if not by_rank:
        return []
    diagnoses = {rank: member.diagnosis for rank, member in by_rank.items()}
    has_all_steps = all(member.has_all_steps for member in by_rank.values())
    comparison = Comparison(diagnoses, findings, by_steps=has_all_steps)

    def row(rank: int, member: Member) -> Rank:
        # The figures of a damaged trace stop where the file does.
        found = [Difference("damaged")] if member.is_damaged else comparison.differences(rank)
        return Rank(
            rank=rank,
            file=member.path or None,
            verdict=member.diagnosis.verdict,
            ended=member.diagnosis.ended,
            steps=member.diagnosis.steps,
            peak_bytes=comparison.peaks[rank],
            differences=tuple(map(word_difference, dict.fromkeys(found)))
            if len(by_rank) > 1
            else (),
        )

    rows = (row(rank, member) for rank, member in by_rank.items())
    return sorted(
        rows,
        key=lambda row: (_weight(by_rank[row.rank]), bool(row.differences), row.peak_bytes),
        reverse=True,
    )


def _process(one: Member | Entry, *, on_gpu: bool) -> Process:
    if isinstance(one, Member):
        file, verdict = one.path or None, one.diagnosis.verdict
        peak = peak_bytes(one.diagnosis, on_gpu=on_gpu)
    else:
        file, verdict, peak = None, one.verdict, one.peak_bytes * (one.uses_gpu == on_gpu)
    return Process(
        pid=one.pid,
        parent=one.parent,
        role=one.role,
        rank=one.rank,
        file=file,
        verdict=verdict,
        peak_bytes=peak,
    )


def _fullest(members: Sequence[Member]) -> dict[str, Member]:
    """By device."""
    peaks: dict[str, list[tuple[int, Member]]] = {}
    for member in members:
        for device in member.diagnosis.devices:
            peaks.setdefault(device.name, []).append((device.peak_bytes, member))
    return {name: max(own, key=lambda pair: pair[0])[1] for name, own in peaks.items()}


def _devices(members: Sequence[Member]) -> tuple[Device, ...]:
    devices = []
    for name, member in _fullest(members).items():
        device = next(device for device in member.diagnosis.devices if device.name == name)
        is_child = member.rank is None and member.role in ("child", "worker")
        devices.append(replace(device, rank=member.rank, process=member.pid if is_child else None))
    return tuple(sorted(devices, key=lambda one: (one.name == "cpu", -one.peak_bytes, one.name)))


def _limits(members: Sequence[Member], principals: set[Member]) -> Iterator[str]:
    """Each says whose it is, unless it is the main process's or that of all the principals."""
    alike: dict[str, list[Member]] = {}
    for member in members:
        for limit in dict.fromkeys(member.diagnosis.limits):
            if member in principals or limit not in member.brevity:
                alike.setdefault(limit, []).append(member)
    for limit, owners in alike.items():
        whose = process_names([_process(owner, on_gpu=False) for owner in owners])
        is_shared = principals <= set(owners) and (len(principals) > 1 or owners[0].rank is None)
        yield limit if is_shared else f"{whose[0].upper()}{whose[1:]}: {limit}"


def _verdict(judged: Sequence[Member], *, is_whole: bool) -> Verdict:
    verdicts = {member.diagnosis.verdict for member in judged}
    if "problem" in verdicts:
        return "problem"
    return "healthy" if verdicts == {"healthy"} and is_whole else "unknown"


def _failure(members: Sequence[Member]) -> OutOfMemory | None:
    """That of the first, with all that ran out as it did."""
    if not (oom := members[0].diagnosis.oom):
        return None
    alike = [one for one in members if _weight(one)[:2] == _weight(members[0])[:2]]
    ranks = {one.rank for one in alike if one.rank is not None and members[1:]}
    pids = {one.pid for one in alike if one.pid is not None}
    return replace(oom, ranks=tuple(sorted(ranks)), processes=tuple(sorted(pids)))


def _knows_peak(roster: Roster) -> bool:
    """A snapshot does not say how its job ended."""
    has_finished = all(
        one.diagnosis.ended == "finished" or not (one.started or one.diagnosis.oom)
        for one in roster.heads
    )
    is_recorded = any(one.has_torch for one in roster.members)
    return has_finished and is_recorded and all(one.has_all_tensors for one in roster.members)


def _most_telling_first(roster: Roster, ranks: Sequence[Rank], *, on_gpu: bool) -> list[Member]:
    turns = {row.file: -index for index, row in enumerate(ranks)}

    def key(one: Member) -> tuple[object, ...]:
        turn, peak = turns.get(one.path, -len(ranks)), peak_bytes(one.diagnosis, on_gpu=on_gpu)
        return _weight(one), one in roster.principals, turn, peak

    return sorted(roster.members, key=key, reverse=True)


def _read_whole(trees: Sequence[Tree], shown: Iterable[Member], read: Read) -> bool:
    """Puts whole diagnoses in the place of those summaries. Returns whether there were any."""
    found = read([*{one.path for one in shown if one.is_summary}], News())
    for tree in trees:
        for index, member in enumerate(tree.members):
            if isinstance(whole := found.get(member.path), Member):
                tree.members[index] = whole
            elif whole:
                tree.members[index] = replace(member, is_summary=False)
                tree.unreadable[member.path] = whole
    return bool(found)


def merge_trees(
    trees: Sequence[Tree],
    unreadable: Mapping[str, str],
    *,
    is_alone: bool,
    read: Read | None = None,
) -> tuple[Diagnosis, list[str]]:
    """The diagnosis of one job, and the paths of its files, the most telling first.

    `unreadable` has the reason for each further file that may be of it. If the one tree
    `is_alone`, as it is for a single rank, the other ranks are not missed. Summaries need `read`.
    """
    roster = Roster(trees)
    by_rank, findings = roster.by_rank, merged_findings(roster.members, roster.entries)
    ranks, on_gpu = _ranks(by_rank, findings), any(uses_gpu(m.diagnosis) for m in roster.members)
    members, others = _most_telling_first(roster, ranks, on_gpu=on_gpu), roster.without_traces
    listed: list[Member | Entry] = [*members, *others[:_MOST_LISTED]]
    world_size = by_rank[ranks[0].rank].world_size if ranks else None
    remarks, is_whole = gaps_in(trees, [*by_rank], world_size, is_alone=is_alone)
    remarks += unread(unreadable, [*by_rank])
    # Without a world size, a file that cannot be read may be the rank that matters.
    is_whole &= world_size is not None or not unreadable

    first = next(one for one in members if one in roster.principals)
    shown = members[0], first, *worst_hit(roster.members), *_fullest(members).values()
    if read and _read_whole(trees, shown, read):
        return merge_trees(trees, unreadable, is_alone=is_alone, read=read)

    lead = first.diagnosis
    if members[1:]:
        limits = tuple(_limits(members, roster.principals))
        lead = replace(lead, devices=_devices(members), findings=findings, limits=limits)
    else:
        if not (is_whole or first.has_torch):  # a launcher, whose lack of steps is not the point
            lead = replace(lead, limits=tuple(x for x in lead.limits if x not in first.brevity))
        lead = replace(lead, findings=tuple(replace(one, ranks=()) for one in findings))
    diagnosis = replace(
        lead,
        verdict=_verdict(roster.judged, is_whole=is_whole),
        conclusive=is_whole and all(one.diagnosis.conclusive for one in roster.judged),
        steps=max(one.diagnosis.steps for one in roster.principals),
        ended=min((one.diagnosis.ended for one in roster.heads), key=_ENDINGS_BY_WEIGHT.index),
        oom=_failure(members),
        limits=(*map(word_limit, remarks), *lead.limits),
        world_size=world_size,
        ranks=tuple(ranks),
        processes=tuple(_process(one, on_gpu=on_gpu) for one in listed),
        unlisted_processes=len(others[_MOST_LISTED:]),
        knows_peak=is_whole and _knows_peak(roster),
    )
    return diagnosis, [member.path for member in members]


def merge(
    trees: Sequence[Tree], named: Sequence[str], unreadable: Mapping[str, str], read: Read
) -> tuple[Diagnosis, list[str]]:
    """The same for the latest job among the trees. `named` are the paths that the user gave."""
    by_path = {tree.root.path: tree for tree in trees}
    job, *others = jobs_among([standing_for(tree) for tree in trees], named)
    renumbered, remarks = numbered(job)
    own = [by_path[member.path] for member in job]
    for tree, before, after in zip(own, job, renumbered, strict=True):
        if before.rank != after.rank:
            tree.members[0] = replace(tree.root, rank=after.rank, role="rank")
    diagnosis, paths = merge_trees(own, unreadable, is_alone=False, read=read)
    rest = left_out([[by_path[member.path] for member in other] for other in others])
    limits = (*map(word_limit, [*remarks, *rest]), *diagnosis.limits)
    return replace(diagnosis, limits=limits), paths
