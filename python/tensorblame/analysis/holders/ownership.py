"""Whose code each object on a holder's path belongs to."""

import re
from functools import cached_property

from tensorblame.analysis.holders.holder_path import HolderPath, reference_level
from tensorblame.model.scan import MODULE_TABLES, EdgeKind, Hop
from tensorblame.model.trace import Trace

# Their objects hold whatever is put into them, on behalf of whoever holds them.
_NEUTRAL_PACKAGES = {"", "abc", "argparse", "collections", "functools", "numpy", "types"}
_NEUTRAL_TYPES = {"ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "_local"}
_NEUTRAL_ROLES = ("tensor", "queue")
_FRAME_TYPES = ("frame", "generator", "coroutine", "async_generator")
_VARIABLE_TABLES = ("__closure__", "__defaults__", "__kwdefaults__")
_UNSPELLED = (*MODULE_TABLES, "gi_frame", "cr_frame", "ag_frame")
_PACKAGE_IN_PATH = re.compile(r".*/(?:(?:site|dist)-packages|python3[^/]*)/(\w+)")


def package_of(file: str) -> str:
    """Of a library's file, or "" if its path does not show it."""
    found = _PACKAGE_IN_PATH.match(file)
    return found[1] if found else ""


class Ownership:
    def __init__(self, trace: Trace, holder: HolderPath) -> None:
        self._trace = trace
        self.holder = holder
        self.hops = holder.path.hops

    @cached_property
    def _users_names(self) -> set[str]:
        """Of the user's modules and of all folders above them."""
        files = filter(self._trace.is_users, self._trace.info.fingerprints)
        return {"__main__", *(p.removesuffix(".py") for f in files for p in f.split("/"))}

    def spelled(self, level: int) -> int:
        """The level by which the program names that object. A cell has no name."""
        while level > 0 and _is_unspelled(self.hops[level]):
            level -= 1
        return level

    def type_at(self, level: int) -> str:
        """Of the object, also where the variable is a cell that has it."""
        inner = self.hops[level + 1 : level + 2]
        return (inner[0] if inner and inner[0].via is EdgeKind.CELL else self.hops[level]).type

    def parent(self, level: int) -> int:
        return self.spelled(max(level - 1, 0))

    def is_attribute(self, level: int) -> bool:
        in_table = level > 0 and self.hops[level - 1].text in MODULE_TABLES
        return self.hops[level].via is EdgeKind.ATTRIBUTE or in_table

    def named(self, level: int) -> int:
        """The level of the variable or attribute that it is, or is an item of."""
        while level > 0 and not self.is_attribute(level):
            level = self.parent(level)
        return level

    def is_variable(self, level: int) -> bool:
        """Whether a function or a module names it, rather than an object."""
        if level == 0 or self.hops[level].via is not EdgeKind.ATTRIBUTE:
            return False
        above = self.hops[self.parent(level)]
        is_frame = above.type in _FRAME_TYPES or above.role in _FRAME_TYPES
        is_root = above.via in (EdgeKind.FRAME, EdgeKind.GLOBALS)
        return is_root or is_frame or above.text in _VARIABLE_TABLES

    def library(self, level: int) -> str | None:
        """The package of the object at that level: None for the user's, "" for a neutral one."""
        hop = self.hops[level]
        if hop.via in (EdgeKind.FRAME, EdgeKind.GLOBALS):
            if hop.text == "__main__" or (hop.file and self._trace.is_users(hop.file)):
                return None
            is_module = hop.via is EdgeKind.GLOBALS
            return hop.text.partition(".")[0] if is_module else package_of(hop.file) or "a library"
        is_neutral = hop.type in _NEUTRAL_TYPES or hop.role in _NEUTRAL_ROLES
        if is_neutral or hop.package in _NEUTRAL_PACKAGES:
            return ""
        return None if hop.package in self._users_names else hop.package

    @property
    def container(self) -> int:
        """The level of what grows: the container, or else the one reference."""
        return self.spelled(max(self.holder.level - self.holder.piles_up, 0))

    @cached_property
    def keepers(self) -> list[int]:
        """The levels of one library's objects that lead to what grows, the nearest first."""
        levels: list[int] = []
        for level in reversed(range(self.holder.level)):
            package = self.library(level)
            if package is None or (level and self.is_variable(level + 1)):
                break
            if package and levels and package != self.library(levels[0]):
                break
            levels += [level] * bool(package)
        return levels

    @property
    def keeper(self) -> str:
        """The library whose object or variable it is, or "" if it is the user's."""
        return (self.library(self.keepers[0]) or "") if self.keepers else ""

    def inside(self, level: int) -> list[Hop]:
        """The way on from that level to the tensor or array, as the program would spell it."""
        end = reference_level(self.holder.path)
        return [hop for hop in self.hops[level + 1 : end + 1] if not _is_unspelled(hop)]


def _is_unspelled(hop: Hop) -> bool:
    return hop.via is EdgeKind.CELL or hop.text in _UNSPELLED
