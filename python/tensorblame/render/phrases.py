"""What the terminal and the page say alike."""

from collections import Counter
from collections.abc import Sequence

from tensorblame.model.diagnosis import Allocation, Device, Diagnosis, Finding
from tensorblame.model.run_info import ProcessRole
from tensorblame.units import counted
from tensorblame.wording.ranks import process_names, rank_names

_FARTHEST_FORECAST = 1_000_000
_ROLES: dict[ProcessRole, tuple[str, str]] = {
    "main": ("main process", "main processes"),
    "rank": ("rank", "ranks"),
    "child": ("child", "children"),
    "worker": ("DataLoader worker", "DataLoader workers"),
}


def tag_of(finding: Finding) -> str:
    if finding.severity == "note":
        return "Growth" if finding.undecided else "Note"
    if finding.kind == "unregistered-parameter":
        return "Model"
    return "Leak" if finding.bytes_per_step else "Held"


def can_have_holder(finding: Finding) -> bool:
    return finding.kind not in ("device-imbalance", "unregistered-parameter")


def forecast(finding: Finding) -> str:
    if not (finding.steps_left and finding.steps_left <= _FARTHEST_FORECAST):
        return ""
    return f", out of memory within {counted(finding.steps_left, 'step')}"


def main_allocations(finding: Finding) -> Sequence[Allocation]:
    """The lines with a twentieth of its bytes or more, or else the largest."""
    large = [at for at in finding.allocated_at if at.bytes * 20 >= finding.bytes]
    return large or finding.allocated_at[:1]


def partly_timed(device: Device) -> int | None:
    """How many launches the GPU times cover, if that is not all of them."""
    timed = device.timed_launches
    return timed if timed is not None and timed < (device.kernel_launches or 0) else None


def is_one_rank(diagnosis: Diagnosis) -> bool:
    """Whether it is a rank's own report, and none on the launcher above that."""
    has_launcher = any(process.role == "main" for process in diagnosis.processes)
    return len(diagnosis.ranks) == 1 and not has_launcher


def whose(diagnosis: Diagnosis, ranks: Sequence[int], pids: Sequence[int]) -> str:
    """Names some of a job's processes. It is empty if there is no other that could be meant."""
    rest = [one for one in diagnosis.processes if one.rank is None and one.pid in pids]
    listed = {one.pid for one in diagnosis.processes}
    own = [one for one in diagnosis.processes if one.rank in ranks] + rest
    is_obvious = not any(one.role in ("child", "worker") for one in own) and (
        sum(one.role not in ("child", "worker") for one in diagnosis.processes) < 2
    )
    parents = {one.parent for one in rest}
    above = [one for one in diagnosis.processes if one.pid in parents and one.rank is not None]
    suffix = f", of {process_names(above)}" if above and not ranks else ""
    return "" if is_obvious else process_names(own, len(set(pids) - listed)) + suffix


def has_several_owners(finding: Finding) -> bool:
    return max(len(finding.ranks), len(finding.processes)) > 1


def spares_other_ranks(finding: Finding, diagnosis: Diagnosis) -> bool:
    """One that is missing, or that ended too soon to be judged, may have it too."""
    others = [rank for rank in diagnosis.ranks if rank.rank not in finding.ranks]
    is_whole = diagnosis.world_size in (None, len(diagnosis.ranks))
    return bool(finding.ranks) and is_whole and {rank.verdict for rank in others} == {"healthy"}


def census(diagnosis: Diagnosis) -> str:
    """The job's processes by role, unless it has one, or only ranks."""
    roles = Counter(process.role for process in diagnosis.processes)
    if not (roles["child"] + roles["worker"] and diagnosis.processes[1:]):
        return ""
    parts = [f"{n:,} {nouns[n > 1]}" for role, nouns in _ROLES.items() if (n := roles[role])]
    if diagnosis.unlisted_processes:
        parts.append(f"{diagnosis.unlisted_processes:,} more with nothing new to show")
    return ", ".join(parts)


def verdict_without_problem(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict == "healthy":
        where = f", on any of {len(diagnosis.ranks):,} ranks" if diagnosis.ranks[1:] else ""
        return f"no leak found in {counted(diagnosis.steps, 'step')}{where}"
    if any(finding.undecided for finding in diagnosis.findings):
        return "memory has grown, and this run cannot show whether it is a leak"
    if healthy := [rank.rank for rank in diagnosis.ranks if rank.verdict == "healthy"]:
        return f"no leak found on {rank_names(healthy)}, but the rest cannot be judged"
    return "this run cannot show whether memory leaks"
