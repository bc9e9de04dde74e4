"""Sorts the files of a folder into jobs, and picks the one to report on."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from tensorblame.formats.tbt.naming import split_at_rank
from tensorblame.job.members import Member
from tensorblame.job.tree import Tree
from tensorblame.model.limits import Limit

_LONGEST_SILENCE = 600  # seconds in which no rank of one job records; clocks differ by less

Job = list[Member]


def _grouped(members: Iterable[Member], key: Callable[[Member], Hashable]) -> list[Job]:
    groups: dict[Hashable, Job] = {}
    for member in members:
        groups.setdefault(key(member), []).append(member)
    return list(groups.values())


def _cut(members: Job) -> int | None:
    """Where one job ends, in a list by start: at a long silence, or before a rank comes again."""
    seen: dict[int | None, int] = {}
    last_seen = members[0].last_seen
    for index, member in enumerate(members):
        if member.rank in seen:
            between = range(seen[member.rank] + 1, index + 1)
            return max(between, key=lambda at: members[at].started - members[at - 1].started)
        # A process that was killed, or still runs, may have been alive long after its last step.
        has_ended = all(one.diagnosis.ended in ("finished", "error") for one in members[:index])
        if member.started > last_seen + _LONGEST_SILENCE and has_ended:
            return index
        seen[member.rank] = index
        last_seen = max(last_seen, member.last_seen)
    return None


def _told_apart(members: Job) -> Iterator[Job]:
    """Restarts share their job's id, and so do jobs whose launcher gives none of its own."""
    ranks = Counter(member.rank for member in members)
    keys: list[Callable[[Member], Hashable]] = [
        lambda member: os.path.dirname(member.path),
        lambda member: split_at_rank(member.path)[0],
        lambda member: member.program,
    ]
    for key in keys:
        parts = _grouped(members, key)
        # With a folder for each node, the parts have different ranks, and are of one job.
        share_ranks = len({(key(one), one.rank) for one in members}) > len(ranks)
        if share_ranks and len(parts) <= max(ranks.values()):
            yield from itertools.chain.from_iterable(map(_told_apart, parts))
            return
    rest = sorted(members, key=lambda member: member.started)
    while (cut := _cut(rest)) is not None:
        yield rest[:cut]
        rest = rest[cut:]
    yield rest


def _recency(job: Job) -> float:
    """A process that a job starts on its way must not pass for a later job."""
    is_distributed = job[0].rank is not None
    return max(member.last_seen if is_distributed else member.started for member in job)


def standing_for(tree: Tree) -> Member:
    """Its root, with the place of its first rank. So the launchers of all nodes make one job."""
    ranks = (member for member in tree.members if member.rank is not None)
    first = min(ranks, key=lambda one: (one is tree.root, one.rank), default=tree.root)
    return replace(
        tree.root,
        rank=first.rank,
        world_size=first.world_size,
        job=first.job,
        last_seen=max(member.last_seen for member in tree.members),
    )


def jobs_among(members: Sequence[Member], named: Sequence[str]) -> list[Job]:
    """The latest first. Snapshots, and files that the user has named, are taken as one job."""
    ranked = [member for member in members if member.rank is not None]
    unranked = [member for member in members if member.rank is None]
    groups = _grouped(ranked, lambda member: (member.job, member.world_size))
    jobs = [job for group in groups for job in _told_apart(group)]
    jobs += _grouped(unranked, lambda one: one.path in named or (one.started and one.path))
    return sorted(jobs, key=_recency, reverse=True)


def numbered(job: Job) -> tuple[Job, list[Limit]]:
    """Gives ranks to snapshots, and says how. A trace that is a rank's says so itself."""
    if job[0].rank is not None or len(job) == 1:
        return job, []
    ranks = [split_at_rank(member.path)[1] for member in job]
    remark = Limit("ranks-from-names")
    if None in ranks or len(set(ranks)) < len(job):
        if any(member.started for member in job):
            return job, [Limit("not-one-job", amount=len(job))]
        ranks = list(range(len(job)))
        remark = Limit("ranks-from-order", job[0].path, ranks[-1] or 0, detail=job[-1].path)
    return [replace(member, rank=rank) for member, rank in zip(job, ranks, strict=True)], [remark]
