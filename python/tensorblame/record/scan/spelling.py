"""Finds the files in which the running program may spell a name. It runs none of its code."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from types import ModuleType

from tensorblame.formats.key_filter import OPEN_PACKAGES, KeyFilter, owner_of
from tensorblame.model.scan import EdgeKind, Hop
from tensorblame.model.sources import read_source
from tensorblame.record.origins import library_prefixes
from tensorblame.record.scan.hidden import bases_of, inherits
from tensorblame.record.shell import cell_files, cell_source, running_shell

_COMMAND = "<string>"
_MOST_OWNERS = 2  # the nearest objects on the way, whose classes are searched
# Read in one pause, so that a very large project does not stall it. A name beyond is replaced.
_MOST_USERS_BYTES = 1 << 20


def _source_file(module: object) -> str:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return file if type(file) is str and not file.endswith((".so", ".pyc")) else ""


def _command() -> str:
    """The program of `python -c`, which is followed by its own arguments."""
    is_command = sys.argv[:1] == ["-c"] and len(sys.argv) < len(sys.orig_argv)
    return sys.orig_argv[-len(sys.argv)] if is_command else ""


def _main_files() -> list[str]:
    """The script, and a notebook's cells. None for a program that is typed or piped in."""
    shell, file = running_shell(), _source_file(sys.modules.get("__main__"))
    files = [_COMMAND] if _command() else [] if file in ("", "<stdin>") else [file]
    return files + (cell_files(shell) if shell else [])


def _files_of_classes(name: str, modules: Iterable[str]) -> list[str]:
    """Of the classes of that name in those modules, and of their bases."""
    found = [m.__dict__.get(name) for m in map(sys.modules.get, modules) if type(m) is ModuleType]
    classes = {id(item): item for item in found if item is not None and inherits(type, type(item))}
    bases = (base for kind in classes.values() for base in bases_of(kind))
    homes = (vars(type)["__dict__"].__get__(base).get("__module__") for base in bases)
    files = (_source_file(sys.modules.get(home)) for home in homes if type(home) is str)
    return list(dict.fromkeys(filter(None, files)))


class _RunningProgram:
    def __init__(self) -> None:
        self._class_files: dict[tuple[str, str], list[str]] = {}
        self._module_count = 0  # when the next two were last brought up to date
        self._packages: dict[str, list[str]] = {}  # the names of their modules
        self._users_files: dict[str, int] = {}  # with their sizes

    @cached_property
    def _libraries(self) -> tuple[str, ...]:
        return tuple(library_prefixes())

    def _is_users(self, file: str) -> bool:
        return file.endswith(".py") and not file.startswith(self._libraries)

    def _list_modules(self) -> None:
        if self._module_count == len(sys.modules):
            return
        self._module_count, self._packages = len(sys.modules), {}
        room = _MOST_USERS_BYTES
        for name, module in list(sys.modules.items()):
            if type(name) is str and (file := _source_file(module)):
                self._packages.setdefault(name.partition(".")[0], []).append(name)
                if room > 0 and file not in self._users_files and self._is_users(file):
                    self._users_files[file] = len(read_source(file) or b"")
                    room -= self._users_files[file]

    def _files_of_type(self, hop: Hop) -> list[str]:
        is_built_in = not hop.package and (hop.type.islower() or hop.role == "function")
        if is_built_in or not hop.type or hop.package == "collections":
            return []
        if (kind := (hop.package, hop.type)) not in self._class_files:
            # A class that is itself on the way has the package of its metaclass.
            is_anywhere = hop.package in ("", "abc", "enum", "typing")
            modules = list(sys.modules) if is_anywhere else self._packages.get(hop.package, ())
            self._class_files[kind] = _files_of_classes(hop.type, modules)
        return self._class_files[kind]

    def files(self, way: Sequence[Hop]) -> Iterator[str]:
        self._list_modules()
        root = way[0].file
        if self._is_users(root):
            yield root
        for files in islice(filter(None, map(self._files_of_type, way[-2::-1])), _MOST_OWNERS):
            yield from files
        yield from self._files_of_type(way[-1])
        if root.endswith(".py"):
            yield root
        yield from _main_files()
        yield from self._users_files

    def content(self, file: str) -> bytes | None:
        if file == _COMMAND:
            return _command().encode("utf-8", "replace")
        if (shell := running_shell()) and file in cell_files(shell):
            return cell_source(file).encode("utf-8", "replace")
        return read_source(file)

    def is_at_hand(self, way: Sequence[Hop]) -> bool:
        """What libraries keep for themselves is spelled in too many files to read in a pause."""
        root, owner = way[0], owner_of(way)
        if (
            root.via is EdgeKind.GLOBALS
            and root.text != "__main__"
            and not self._is_users(root.file)
        ):
            return owner is not root and self._is_users_class(owner)
        return bool(_main_files())

    def _is_users_class(self, hop: Hop) -> bool:
        file = _source_file(sys.modules.get(hop.package))
        return hop.package in OPEN_PACKAGES or self._is_users(file)


def key_filter() -> KeyFilter:
    return KeyFilter(_RunningProgram())
