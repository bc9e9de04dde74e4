"""What a trace knows of the program's statements: their text, or only what they did."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from os.path import basename
from typing import NamedTuple

from tensorblame.analysis.lines import fold_layers, users_frame
from tensorblame.model.outline import Statement, outline_of, unpacked
from tensorblame.model.trace import Frame, Site, Trace

_OWN_CODE = "<own code>"


@dataclass(eq=False)
class Unit:
    """A statement, or a line where its file has no outline."""

    file: "File"
    line: int
    statement: Statement | None = None
    before: Hashable = None  # these two stand for its neighbours
    after: Hashable = None
    # The rest is from the stacks that it is on.
    function: str | None = None  # None if it is on none
    callees: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    shapes: set[Hashable] = field(default_factory=set)
    size: int = 0  # the sum of its sites' mean block sizes
    calls: int = 0


@dataclass(eq=False)
class File:
    path: str
    checksum: int | None
    statements: list[Statement]  # empty if they are not known
    functions: set[str] = field(default_factory=set)
    units: list[Unit] = field(default_factory=list)  # in order


class Place(NamedTuple):
    unit: Unit
    line: int


def _statements(trace: Trace, path: str) -> list[Statement]:
    if path in trace.outlines:
        return unpacked(trace.outlines[path])
    content = trace.sources.content(path) if path.endswith(".py") else None
    return [*outline_of(content)] if content else []


def blamed_frames(trace: Trace, site: Site) -> Iterator[tuple[Frame, str]]:
    """The frame that a report names, and then the user's others. Each comes with what it called,
    which is an empty string for native code."""
    blamed, callee = users_frame(trace, site), ""
    for frame in site.frames():
        if frame is blamed or (frame.function and trace.is_users(frame.file)):
            yield frame, callee
            callee = _OWN_CODE
        elif frame.function and not callee:
            callee = frame.function


class Code:
    """Its files have no units until fill() is called."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.files: dict[str, File] = {}
        self.stacks = {
            index: [*blamed_frames(trace, site)]
            for index, site in enumerate(trace.sites)
            if site.space.holds_tensors
        }
        for frame, _ in (entry for stack in self.stacks.values() for entry in stack):
            if (path := frame.file) not in self.files:
                checksum = trace.info.fingerprints.get(path)
                self.files[path] = File(path, checksum, _statements(trace, path))
            self.files[path].functions.add(frame.function)
        self._units: dict[tuple[str, int], Unit] = {}

    def add_idle_files(self, other: "Code") -> None:
        """Those that the program loaded, and that only the other run has on its stacks."""
        own = self.files.values()
        checksums, names = {file.checksum for file in own}, {basename(file.path) for file in own}
        missed = [file for file in other.files.values() if file.checksum not in checksums]
        copies = {file.checksum: file.statements for file in missed}
        names = {basename(file.path) for file in missed} - names
        for path, checksum in self.trace.info.fingerprints.items():
            if path not in self.files and (checksum in copies or basename(path) in names):
                statements = copies.get(checksum) or _statements(self.trace, path)
                if statements and self.trace.is_users(path):
                    self.files[path] = File(path, checksum, statements)

    def has(self, unit: Unit) -> bool:
        return self.files.get(unit.file.path) is unit.file

    def place(self, path: str, line: int) -> Place | None:
        unit = self._units.get((path, line))
        if unit is None and (file := self.files.get(path)):
            index = bisect_right(file.statements, line, key=lambda statement: statement.line)
            if index and line < (found := file.statements[index - 1]).line + found.height:
                unit = self._units[path, found.line]
        return Place(unit, line) if unit else None

    def place_of(self, frame: Frame) -> Place:
        if place := self.place(frame.file, frame.line):
            return place
        unit = self._units[frame.file, frame.line] = Unit(self.files[frame.file], frame.line)
        return Place(unit, frame.line)

    def fill(self) -> None:
        for file in self.files.values():
            for statement in file.statements:
                self._units[file.path, statement.line] = Unit(file, statement.line, statement)
        for index, stack in self.stacks.items():
            for depth, (frame, callee) in enumerate(stack):
                unit = self.place_of(frame).unit
                unit.function = unit.function or frame.function
                unit.callees.add(callee)
                if not depth:
                    self._add_site(unit, index)
        for (path, _), unit in sorted(self._units.items()):
            self.files[path].units.append(unit)
        for file in self.files.values():
            for first, second in zip(file.units, file.units[1:], strict=False):
                first.after, second.before = _seen_from(first, second), _seen_from(second, first)

    def _add_site(self, unit: Unit, index: int) -> None:
        site = self.trace.sites[index]
        unit.modules.add(fold_layers(site.module).partition(".")[2])
        unit.shapes.update(lot.shape for lot in self.trace.lots.get(index, ()))
        unit.size += site.total // max(site.calls, 1)
        unit.calls += site.calls


def _seen_from(unit: Unit, neighbour: Unit) -> Hashable:
    if neighbour.statement:
        return neighbour.statement.text
    return neighbour.line - unit.line, frozenset(neighbour.callees)
