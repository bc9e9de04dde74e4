"""Makes each object's `__dict__` a part of that object, so that a path is the same in all scans.

From Python 3.11 an object gets its `__dict__` only when something asks for it.
"""

from itertools import compress

from tensorblame.model.scan import EdgeKind, Group, merge_namesakes


def without_namespaces(groups: list[Group]) -> list[Group]:
    """Edits the groups. The attributes then hang from their owner."""
    kept: list[Group] = []
    renumbered = {-1: -1}
    shown: dict[int, tuple[bool, ...]] = {-1: ()}  # whether each hop on a group's path stays
    for index, group in enumerate(groups):
        stays = group.parent < 0 or group.hop.via is not EdgeKind.NAMESPACE
        shown[index] = (*shown[group.parent], stays)
        group.parent = renumbered[group.parent]
        if stays:
            group.exact = [*compress(group.exact, shown[index])]
            renumbered[index] = len(kept)
            kept.append(group)
        else:
            renumbered[index] = group.parent
            kept[group.parent].add_amounts(group)
    return merge_namesakes(kept)
