"""Who is who among the processes of one job."""

from collections.abc import Sequence
from dataclasses import replace

from tensorblame.job.members import Member
from tensorblame.job.tree import Tree
from tensorblame.model.family import Entry


def _unrank_launcher(tree: Tree) -> None:
    """One that Slurm has numbered is no rank beside those that it starts."""
    root, *rest = tree.members
    if root.brevity and not root.has_run_model and any(one.rank is not None for one in rest):
        tree.members[0] = replace(root, rank=None, world_size=None, role="main")


def _principals(members: Sequence[Member], roots: set[Member]) -> set[Member]:
    children = {one for one in members if one.role != "worker" and one not in roots}
    ranks = {one for one in children if one.rank is not None}
    working = {one for one in members if one.has_run_model or not one.brevity}
    leaders = ranks | (roots & working)
    if not any(one.has_run_model for one in leaders):
        leaders |= {one for one in children if one.has_run_model}
    return leaders or children & working or {one for one in working if not one.brevity} or roots


class Roster:
    def __init__(self, trees: Sequence[Tree]) -> None:
        for tree in trees:
            _unrank_launcher(tree)
        self.members = [member for tree in trees for member in tree.members]
        self.entries = [entry for tree in trees for entry in tree.entries]
        self._roots = {tree.root for tree in trees}
        # Those that do the job's work, and so must each be long enough for a verdict. A launcher
        # is none, and neither is a child that helps a working parent.
        self.principals = _principals(self.members, self._roots)

    @property
    def judged(self) -> list[Member]:
        """Those whose verdicts make the job's."""
        return [one for one in self.members if one in self.principals or not one.brevity]

    @property
    def heads(self) -> list[Member]:
        """Those whose ending is the job's. Any other child may have been ended by its parent, and
        a root goes on under its id after an exec."""
        pids = {root.pid for root in self._roots}
        programs = {one for one in self.principals if one.is_program}
        return [m for m in self.members if m.pid in pids or m.rank is not None or m in programs]

    @property
    def by_rank(self) -> dict[int, Member]:
        """A rank that was restarted is known by its latest attempt."""
        by_start = sorted(self.members, key=lambda member: member.started)
        return dict(sorted({one.rank: one for one in by_start if one.rank is not None}.items()))

    @property
    def without_traces(self) -> list[Entry]:
        """The most telling first."""
        traced = {(member.pid, member.started) for member in self.members}
        rest = (one for one in self.entries if (one.pid, one.started) not in traced)
        return sorted(
            (one for one in rest if not one.was_killed_for_memory),
            key=lambda one: (one.unrecorded is not None, one.uses_gpu, one.peak_bytes),
            reverse=True,
        )
