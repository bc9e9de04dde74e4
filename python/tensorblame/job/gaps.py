"""Names the processes and files that a job's report leaves out."""

import os
from collections.abc import Mapping, Sequence

from tensorblame.formats.tbt.naming import split_at_rank
from tensorblame.job.members import killed_for_memory
from tensorblame.job.tree import Tree
from tensorblame.model.limits import Limit, LimitCode
from tensorblame.wording.ranks import span_names

_MOST_NAMED = 5


def _at_most_few(limits: Sequence[Limit], for_rest: LimitCode) -> list[Limit]:
    rest = len(limits) - _MOST_NAMED
    return [*limits[:_MOST_NAMED], *[Limit(for_rest, amount=rest)] * (rest > 0)]


def _missing_ranks(ranks: Sequence[int], world_size: int | None) -> list[Limit]:
    ends = zip([-1, *sorted(ranks)], [*sorted(ranks), world_size or 0], strict=True)
    spans = [gap for before, after in ends if (gap := range(before + 1, after))]
    return [Limit("ranks-missing", span_names(spans))] if spans else []


def unread(unreadable: Mapping[str, str], ranks: Sequence[int]) -> list[Limit]:
    limits = []
    for path, reason in unreadable.items():
        rank = split_at_rank(path)[1]
        code: LimitCode = "file-unreadable" if rank in (None, *ranks) else "rank-unreadable"
        limits.append(Limit(code, amount=rank or 0, detail=reason.removesuffix(".")))
    return _at_most_few(limits, "more-unreadable")


def gaps_in(
    trees: Sequence[Tree], ranks: Sequence[int], world_size: int | None, *, is_alone: bool
) -> tuple[list[Limit], bool]:
    """What there is to say, and whether all of the job's processes are there."""
    is_one_rank = is_alone and [*ranks] == [trees[0].root.rank]
    entries = [entry for tree in trees for entry in tree.entries]
    strangers = [
        Limit("process-unrecorded", one.unrecorded, one.pid)
        for one in entries
        if one.unrecorded is not None
    ]
    lost = [
        Limit("children-missing", tree.root.path, count, detail=os.path.basename(folder))
        for tree in trees
        for folder, count in tree.lost.items()
    ]
    gaps = [
        *([] if is_one_rank else _missing_ranks(ranks, world_size)),
        *_at_most_few(strangers, "more-unrecorded"),
        *lost[:_MOST_NAMED],
        *unread({path: why for tree in trees for path, why in tree.unreadable.items()}, ranks),
    ]
    is_explained = any(member.diagnosis.oom for tree in trees for member in tree.members)
    if killed_for_memory(entries) and not is_explained:
        gaps.insert(0, Limit("killed-for-memory"))
    return gaps, not gaps


def left_out(jobs: Sequence[Sequence[Tree]]) -> list[Limit]:
    """Those with a problem first."""
    limits = []
    for job in jobs:
        gravity = {
            tree.root.path: max(
                (bool(one.diagnosis.oom), one.diagnosis.verdict == "problem")
                for one in tree.members
            )
            for tree in job
        }
        path, (ran_out, has_problem) = max(gravity.items(), key=lambda item: item[1])
        code: LimitCode = "other-job-has-problem" if has_problem else "other-job"
        limits.append(Limit("other-job-ran-out" if ran_out else code, path, len(job) - 1))
    return _at_most_few(sorted(limits, key=lambda one: one.code == "other-job"), "more-jobs")
