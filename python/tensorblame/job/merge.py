"""Makes one diagnosis of those of a job's processes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensorblame.job.findings import merged_findings
from tensorblame.job.gaps import gaps_in, left_out, unread
from tensorblame.job.jobs import jobs_among, numbered, standing_for
from tensorblame.job.members import Member, peak_bytes, uses_gpu
from tensorblame.job.odd_ranks import Comparison
from tensorblame.job.tree import Tree
from tensorblame.model.diagnosis import Device, Diagnosis, Finding, Process, Rank, Verdict, sort_key
from tensorblame.model.family import Entry
from tensorblame.model.ranks import Difference
from tensorblame.model.trace import Ending
from tensorblame.wording.limits import word_limit
from tensorblame.wording.ranks import process_names, word_difference

_MOST_LISTED = 32  # of the processes that have no trace
# When one rank fails, the launcher kills the others.
_ENDINGS_BY_WEIGHT: tuple[Ending, ...] = ("running", "error", "killed", "unknown", "finished")


def _principals(members: Sequence[Member], roots: Sequence[Member]) -> list[Member]:
    """Those that do the job's work, and so must each be long enough for a verdict. A launcher
    is none, and neither is a child that helps a working parent."""
    working = [one for one in members if one.has_run_model or not one.brevity]
    leaders = [one for one in working if one.rank is not None or one in roots]
    children = [one for one in working if one.role != "worker"]
    ranks = [one for one in members if one.rank is not None and one not in roots]
    if leaders or children or ranks:
        return [*(leaders or children), *(one for one in ranks if one not in working)]
    return [one for one in working if not one.brevity] or [*roots]


def _weight(member: Member) -> tuple[object, ...]:
    own = member.diagnosis
    problems = [sort_key(finding) for finding in own.findings if finding.severity == "problem"]
    saw_refusal = bool(own.oom and own.oom.device)  # a parent may raise its child's error again
    return saw_refusal, own.oom is not None, problems[:1], not member.is_damaged


def _ranks(members: Sequence[Member], findings: Sequence[Finding]) -> list[Rank]:
    """A rank that was restarted is shown by its latest attempt."""
    latest = sorted(members, key=lambda member: member.started)
    by_rank = dict(sorted({one.rank: one for one in latest if one.rank is not None}.items()))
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


def _without_traces(members: Sequence[Member], entries: Sequence[Entry]) -> list[Entry]:
    """The most telling first."""
    traced = {(member.pid, member.started) for member in members}
    rest = (one for one in entries if (one.pid, one.started) not in traced)
    return sorted(
        (one for one in rest if not one.was_killed_for_memory),
        key=lambda one: (one.unrecorded is not None, one.uses_gpu, one.peak_bytes),
        reverse=True,
    )


def _devices(members: Sequence[Member]) -> tuple[Device, ...]:
    fullest: dict[str, Device] = {}
    for member in members:
        for device in member.diagnosis.devices:
            if device.name not in fullest or device.peak_bytes > fullest[device.name].peak_bytes:
                is_child = member.rank is None and member.role in ("child", "worker")
                pid = member.pid if is_child else None
                fullest[device.name] = replace(device, rank=member.rank, process=pid)
    return tuple(sorted(fullest.values(), key=lambda one: (one.name == "cpu", -one.peak_bytes)))


def _limits(members: Sequence[Member], principals: Sequence[Member]) -> Iterator[str]:
    alike: dict[str, list[Member]] = {}
    for member in members:
        is_principal = member in principals
        for limit in dict.fromkeys(member.diagnosis.limits):
            if is_principal or limit not in member.brevity:
                alike.setdefault(limit, []).append(member)
    for limit, owners in alike.items():
        whose = process_names([_process(owner, on_gpu=False) for owner in owners])
        is_shared = set(owners) >= set(principals) and (principals[1:] or not members[1:])
        is_roots = owners == principals and owners[0].role == "main"
        yield limit if is_shared or is_roots else f"{whose[0].upper()}{whose[1:]}: {limit}"


def _verdict(judged: Sequence[Member], *, is_whole: bool) -> Verdict:
    verdicts = {member.diagnosis.verdict for member in judged}
    if "problem" in verdicts:
        return "problem"
    return "healthy" if verdicts == {"healthy"} and is_whole else "unknown"


def _members(trees: Sequence[Tree]) -> list[Member]:
    """A launcher that Slurm has numbered is no rank beside those that it starts."""
    members = []
    for tree in trees:
        root, *rest = tree.members
        is_launcher = root.brevity and not root.has_run_model
        if is_launcher and any(member.rank is not None for member in rest):
            tree.members[0] = replace(root, rank=None, world_size=None, role="main")
        members += tree.members
    return members


def merge_trees(
    trees: Sequence[Tree], unreadable: Mapping[str, str], *, is_alone: bool
) -> tuple[Diagnosis, list[str]]:
    """The diagnosis of one job, and the paths of its files, the most telling first.

    `unreadable` has the reason for each further file that may be of it. If the one tree
    `is_alone`, as it is for a single rank, the other ranks are not missed.
    """
    members, roots = _members(trees), [tree.root for tree in trees]
    entries = [entry for tree in trees for entry in tree.entries]
    principals, findings = _principals(members, roots), merged_findings(members, entries)
    ranks, on_gpu = _ranks(members, findings), any(uses_gpu(one.diagnosis) for one in members)
    turn = {row.file: -index for index, row in enumerate(ranks)}
    members.sort(
        key=lambda one: (
            (_weight(one), one in principals, turn.get(one.path, -len(ranks))),
            peak_bytes(one.diagnosis, on_gpu=on_gpu),
        ),
        reverse=True,
    )
    judged = [one for one in members if one in principals or not one.brevity]
    lead, oom = next(one for one in members if one in principals), members[0].diagnosis.oom
    ran_out = [
        one for one in members if oom and one.diagnosis.oom and _weight(one)[0] == bool(oom.device)
    ]
    world_size = next((one.world_size for one in members if one.rank is not None), None)
    remarks, is_whole = gaps_in(trees, [row.rank for row in ranks], world_size, is_alone=is_alone)
    remarks += unread(unreadable, [row.rank for row in ranks])
    # Without a world size, a file that cannot be read may be the rank that matters.
    is_whole &= world_size is not None or not unreadable
    heads = _heads(members, roots)
    others = _without_traces(members, entries)
    listed: list[Member | Entry] = [*members, *others[:_MOST_LISTED]]
    is_merged = len(members) > 1
    diagnosis = replace(
        lead.diagnosis,
        verdict=_verdict(judged, is_whole=is_whole),
        conclusive=is_whole and all(one.diagnosis.conclusive for one in judged),
        steps=max(one.diagnosis.steps for one in principals),
        ended=min((one.diagnosis.ended for one in heads), key=_ENDINGS_BY_WEIGHT.index),
        devices=_devices(members) if is_merged else lead.diagnosis.devices,
        findings=findings if is_merged else tuple(replace(one, ranks=()) for one in findings),
        oom=oom
        and replace(
            oom,
            ranks=tuple(
                sorted({one.rank for one in ran_out if one.rank is not None and is_merged})
            ),
            processes=tuple(sorted({one.pid for one in ran_out if one.pid is not None})),
        ),
        limits=(
            *map(word_limit, remarks),
            *(_limits(members, principals) if is_merged else lead.diagnosis.limits),
        ),
        world_size=world_size,
        ranks=tuple(ranks),
        processes=tuple(_process(one, on_gpu=on_gpu) for one in listed),
        unlisted_processes=len(others[_MOST_LISTED:]),
        knows_peak=is_whole and _knows_peak(members, heads),
    )
    return diagnosis, [member.path for member in members]


def _heads(members: Sequence[Member], roots: Sequence[Member]) -> list[Member]:
    """Those whose ending is the job's. Any other child may have been ended by its parent, and a
    root goes on under its id after an exec."""
    pids = {root.pid for root in roots}
    return [one for one in members if one.pid in pids or one.rank is not None]


def _knows_peak(members: Sequence[Member], heads: Sequence[Member]) -> bool:
    """A snapshot does not say how its job ended."""
    has_finished = all(
        one.diagnosis.ended == "finished" or not (one.started or one.diagnosis.oom) for one in heads
    )
    is_recorded = any(member.diagnosis.devices for member in members)
    return has_finished and is_recorded and all(member.has_all_tensors for member in members)


def merge(
    trees: Sequence[Tree], named: Sequence[str], unreadable: Mapping[str, str]
) -> tuple[Diagnosis, list[str]]:
    """The same for the latest job among the trees. `named` are the paths that the user gave."""
    by_path = {tree.root.path: tree for tree in trees}
    job, *others = jobs_among([standing_for(tree) for tree in trees], named)
    renumbered, remarks = numbered(job)
    own = [by_path[member.path] for member in job]
    for tree, before, after in zip(own, job, renumbered, strict=True):
        if before.rank != after.rank:
            tree.members[0] = replace(tree.root, rank=after.rank, role="rank")
    diagnosis, paths = merge_trees(own, unreadable, is_alone=False)
    rest = left_out([[by_path[member.path] for member in other] for other in others])
    limits = (*map(word_limit, [*remarks, *rest]), *diagnosis.limits)
    return replace(diagnosis, limits=limits), paths
