"""A recording with all the processes below it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tensorblame.formats.tbt.family import own_traces, traces_of
from tensorblame.job.members import Member, News, news_of
from tensorblame.model.family import Entry

# For each path it gives the member, or else why that cannot be read.
Read = Callable[[Sequence[str], News], Mapping[str, Member | str]]


@dataclass
class Tree:
    members: list[Member]  # the root first
    unreadable: dict[str, str] = field(default_factory=dict)
    lost: dict[str, int] = field(default_factory=dict)  # how many traces, by their folder

    @property
    def root(self) -> Member:
        return self.members[0]

    @property
    def entries(self) -> list[Entry]:
        return [entry for member in self.members for entry in member.entries if not entry.file]


def _count_lost(member: Member, folder: str) -> int:
    present = {*own_traces(folder).values(), *(entry.pid for entry in member.entries)}
    return len(set(member.followed) - present)


def _identity(path: str) -> str:
    return path and os.path.realpath(path)


def trees_of(roots: Sequence[Member], read: Read) -> list[Tree]:
    """A root that turns out to be below another has no tree of its own."""
    trees = {_identity(root.path): Tree([root]) for root in roots}
    given, seen = {key: tree.root for key, tree in trees.items()}, set(trees)
    latest = [(tree, tree.root) for tree in trees.values()]
    while latest:
        owners: dict[str, Tree] = {}
        for tree, member in latest:
            if not member.folder:
                continue
            if lost := _count_lost(member, member.folder):
                tree.lost[member.folder] = lost
            for path in traces_of(member.folder, [*member.entries]):
                if (key := _identity(path)) not in seen:
                    seen.add(key)
                    owners[path] = tree
                elif key in given and given[key] is not tree.root and key in trees:
                    _graft(trees.pop(key), tree)
        news, latest = news_of([member for _, member in latest]), []
        for path, found in read([*owners], news).items():
            if isinstance(found, Member):
                owners[path].members.append(found)
                latest.append((owners[path], found))
            else:
                owners[path].unreadable[path] = found
    return list(trees.values())


def _graft(branch: Tree, tree: Tree) -> None:
    """The two share their lists from now on, so that what is still found for either is kept."""
    tree.members += branch.members
    tree.unreadable |= branch.unreadable
    tree.lost |= branch.lost
    branch.members, branch.unreadable, branch.lost = tree.members, tree.unreadable, tree.lost
