"""Says each cause once, with the processes that have it."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from tensorblame.job.members import Member
from tensorblame.model.diagnosis import Finding, sort_key
from tensorblame.model.family import Entry
from tensorblame.wording.ranks import OWN_COPY

_Sighting = tuple[Finding, Member]


def _identity(finding: Finding) -> Hashable:
    """Each rank has its own GPU, and each machine may have the code in another folder."""
    lines = [(os.path.basename(at.file), at.line) for at in finding.allocated_at[:1]]
    grows, on_cpu = finding.bytes_per_step is not None, finding.device == "cpu"
    return finding.kind, finding.severity, grows, on_cpu, finding.holder or tuple(lines)


def _steps_left(worst: Finding, member: Member, sightings: Sequence[_Sighting]) -> int | None:
    """Processes that run side by side fill the same host. A rank's forecast has allowed for that,
    and the workers of one DataLoader take turns at its batches."""
    if worst.steps_left is None or worst.device != "cpu" or member.rank is not None:
        return worst.steps_left
    sharers = {
        other.parent if other.role == "worker" else other.pid
        for _, other in sightings
        if other.started <= (member.started + member.last_seen) / 2 <= other.last_seen
        and os.path.dirname(other.path) == os.path.dirname(member.path)
    }
    return worst.steps_left // max(len(sharers), 1)


def _worst(sightings: Sequence[_Sighting]) -> _Sighting:
    return max(sightings, key=lambda sighting: sort_key(sighting[0]))


def _once(sightings: Sequence[_Sighting], folded: Sequence[Entry]) -> Finding:
    worst, member = _worst(sightings)
    fingerprints = {finding.fingerprint for finding, _ in sightings}
    owners: list[Member | Entry] = [owner for _, owner in sightings]
    owners += (entry for entry in folded if fingerprints.intersection(entry.fingerprints))
    is_in_workers = member.role == "worker" and worst.holder is not None
    return replace(
        worst,
        holder_details=(*worst.holder_details, *[OWN_COPY] * is_in_workers),
        steps_left=_steps_left(worst, member, sightings),
        ranks=tuple(sorted({owner.rank for owner in owners if owner.rank is not None})),
        processes=tuple(sorted({owner.pid for owner in owners if owner.pid is not None})),
    )


def _by_cause(members: Sequence[Member]) -> list[list[_Sighting]]:
    alike: dict[Hashable, list[_Sighting]] = {}
    for member in members:
        seen: Counter[Hashable] = Counter()  # what one process tells apart stays apart
        for finding in member.diagnosis.findings:
            seen[identity := _identity(finding)] += 1
            alike.setdefault((identity, seen[identity]), []).append((finding, member))
    return [*alike.values()]


def worst_hit(members: Sequence[Member]) -> list[Member]:
    """For each cause, the process that gives its figures."""
    return [_worst(sightings)[1] for sightings in _by_cause(members)]


def merged_findings(members: Sequence[Member], entries: Sequence[Entry]) -> tuple[Finding, ...]:
    folded = [entry for entry in entries if entry.fingerprints]
    findings = [_once(sightings, folded) for sightings in _by_cause(members)]
    # A process that ended sooner may not have shown what another did: that this is a leak.
    leaks = {finding.fingerprint for finding in findings if finding.severity == "problem"}
    news = (
        one
        for one in findings
        if len(members) == 1 or not one.undecided or one.fingerprint not in leaks
    )
    return tuple(sorted(news, key=sort_key, reverse=True))
