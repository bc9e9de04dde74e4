"""Finds the files in which the running program may spell a name. It runs none of its code."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import ModuleType

from tensorblame.live.hidden import inherits
from tensorblame.live.origins import library_prefixes
from tensorblame.live.shell import cell_files, cell_source, running_shell
from tensorblame.trace.redact.keys import KeyFilter, owner_of
from tensorblame.trace.scan import Hop, Via
from tensorblame.trace.sources import read_source

_COMMAND = "<string>"
# Read in one pause, so that a very large project does not stall it. A name beyond is replaced.
_MOST_OTHER_BYTES = 1 << 20
_METACLASSES = ("abc", "enum", "typing")
_CONTAINERS = ("", "dict", "list", "tuple", "set", "cell", "deque", "defaultdict", "OrderedDict")


def _source_file(module: object) -> str:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return file if type(file) is str and not file.endswith((".so", ".pyc")) else ""


def _command() -> str:
    """The program of `python -c`, which is followed by its own arguments."""
    is_command = sys.argv[:1] == ["-c"] and len(sys.argv) < len(sys.orig_argv)
    return sys.orig_argv[-len(sys.argv)] if is_command else ""


def _files_of_classes(package: str, name: str) -> list[str]:
    """Of the classes of that name that a module of the package has, and of their bases."""
    found = (
        module.__dict__.get(name)
        for key, module in list(sys.modules.items())
        if type(module) is ModuleType and type(key) is str and key.startswith(package)
    )
    classes = [item for item in found if item is not None and inherits(type, type(item))]
    bases = (base for kind in classes for base in vars(type)["__mro__"].__get__(kind))
    modules = (vars(type)["__dict__"].__get__(base).get("__module__") for base in bases)
    files = (_source_file(sys.modules.get(module)) for module in modules if type(module) is str)
    return list(dict.fromkeys(filter(None, files)))


class _RunningProgram:
    def __init__(self) -> None:
        self._class_files: dict[tuple[str, str], list[str]] = {}
        self._others: dict[str, int] = {}  # the user's modules that are searched, with their sizes
        self._module_count = 0

    @cached_property
    def _libraries(self) -> tuple[str, ...]:
        return tuple(library_prefixes())

    def _main_files(self) -> list[str]:
        shell, file = running_shell(), _source_file(sys.modules.get("__main__"))
        files = [_COMMAND] if _command() else [] if file in ("", "<stdin>") else [file]
        return files + (cell_files(shell) if shell else [])

    def files(self, way: Sequence[Hop]) -> Iterator[str]:
        root = way[0].file if way[0].file.endswith(".py") else ""
        is_users = root and not root.startswith(self._libraries)
        if is_users:
            yield root
        for hop in (*way[-2::-1], way[-1]):
            if hop.type not in _CONTAINERS and hop.role != "function":
                # A class that is itself on the way has the package of its metaclass.
                kind = ("" if hop.package in _METACLASSES else hop.package), hop.type
                if kind not in self._class_files:
                    self._class_files[kind] = _files_of_classes(*kind)
                yield from self._class_files[kind]
        if root:
            yield root
        yield from self._main_files()
        yield from self._users_modules()

    def _users_modules(self) -> Iterator[str]:
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            room = _MOST_OTHER_BYTES
            for file in filter(None, map(_source_file, list(sys.modules.values()))):
                if room > 0 and file not in self._others and not file.startswith(self._libraries):
                    self._others[file] = len(self.content(file) or b"")
                    room -= self._others[file]
        return iter(self._others)

    def content(self, file: str) -> bytes | None:
        if file == _COMMAND:
            return _command().encode("utf-8", "replace")
        if (shell := running_shell()) and file in cell_files(shell):
            return cell_source(file).encode("utf-8", "replace")
        return read_source(file)

    def is_at_hand(self, way: Sequence[Hop]) -> bool:
        """A library's globals count as out of reach: there are too many files to read."""
        root = way[0]
        if owner_of(way).via is Via.GLOBALS and root.text != "__main__":
            return root.file.endswith(".py") and not root.file.startswith(self._libraries)
        return bool(self._main_files())


def key_filter() -> KeyFilter:
    return KeyFilter(_RunningProgram())
