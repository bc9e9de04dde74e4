"""Tells which statement of a new run is which of an old one."""

from collections import Counter
from collections.abc import Hashable
from itertools import groupby

from tensorblame.compare.code import Code, File, Place, Unit
from tensorblame.compare.files import pair_files
from tensorblame.compare.pairing import Key, Pairing
from tensorblame.model.trace import Trace

_BY_WORK: tuple[Key[Unit], ...] = (lambda unit: unit.size, lambda unit: frozenset(unit.shapes))
_BY_CONTEXT: tuple[Key[Unit], ...] = (lambda unit: unit.before, lambda unit: unit.after)


def _text(unit: Unit) -> Hashable:
    return unit.statement and unit.statement.text


def _form(unit: Unit) -> Hashable:
    return unit.statement and unit.statement.form


def _head(unit: Unit) -> Hashable:
    return unit.statement and unit.statement.head


def _function(unit: Unit) -> Hashable:
    return unit.function


def _has_run(unit: Unit) -> Hashable:
    return unit.function and True


def _size(unit: Unit) -> Hashable:
    return unit.size or None


def _work(unit: Unit) -> Hashable:
    """It stands in for the text where that is not known."""
    return None if unit.statement else frozenset(unit.callees)


def _callees(unit: Unit) -> Hashable:
    return frozenset(unit.callees) if any(unit.callees) else None


def _modules(unit: Unit) -> Hashable:
    return frozenset(unit.modules) if any(unit.modules) else None


def _all(*keys: Key[Unit]) -> Key[Unit]:
    return lambda unit: None if None in (values := tuple(key(unit) for key in keys)) else values


def _keep_their_sizes(olds: list[Unit], news: list[Unit]) -> bool:
    """Or else equal sizes are chance, as when the batch has doubled and layers double in width."""
    before, after = ([unit.size for unit in units] for units in (olds, news))
    return (Counter(before) & Counter(after)).total() * 2 > min(len(before), len(after))


def _are_scaled(olds: list[Unit], news: list[Unit]) -> bool:
    """Whether, in order, all their sizes have changed by one factor."""
    if len(olds) != len(news) or olds[0].size == news[0].size:
        return False
    sizes = [(old.size, new.size) for old, new in zip(olds, news, strict=True)]
    return all(old and old * sizes[0][1] == new * sizes[0][0] for old, new in sizes)


class Matching:
    """A statement is known by its text if both traces have it, and else by what it allocated."""

    def __init__(self, old: Trace, new: Trace) -> None:
        self.old, self.new = Code(old), Code(new)
        self.old.add_idle_files(self.new)
        self.new.add_idle_files(self.old)
        self.files = pair_files(self.old, self.new).partner
        self._drop_lone_outlines()
        self.old.fill()
        self.new.fill()
        self._olds, self._news = (
            [unit for file in code.files.values() for unit in file.units]
            for code in (self.old, self.new)
        )
        self._pairing = Pairing[Unit]()
        self.partner = self._pairing.partner
        self._pair_unedited()
        # For each that is left, what it shares with those that stand in its place in the other run.
        self.edits = self._edits()
        self._pair_edited()

    def renumbered(self, place: Place) -> Place:
        """A place of OLD as it is in NEW, or itself if NEW has none."""
        if (unit := self.partner.get(place.unit)) is None:
            return place
        is_alike = not self.is_reshaped(unit)
        return Place(unit, unit.line + (place.line - place.unit.line) * is_alike)

    def is_reshaped(self, unit: Unit) -> bool:
        """Whether it is spread over more or fewer lines than in the other run."""
        pair = unit, self.partner.get(unit, unit)
        return len({each.statement and each.statement.height for each in pair}) > 1

    def is_unedited(self, file: File) -> bool:
        other = self.files.get(file)
        return other is not None and file.checksum is not None and file.checksum == other.checksum

    def _drop_lone_outlines(self) -> None:
        lone = []
        for code, other in ((self.old, self.new), (self.new, self.old)):
            # What a file without a partner has may have moved to any other.
            has_outlines = any(file.statements for file in other.files.values())
            lone += [
                file
                for file in code.files.values()
                if not (self.files[file].statements if file in self.files else has_outlines)
            ]
        for file in lone:
            file.statements = []

    def _file(self, unit: Unit) -> Hashable:
        return frozenset((unit.file, self.files.get(unit.file)))

    def _pair(self, *keys: Key[Unit], is_sure: bool = True) -> None:
        """Those that share all keys. If those are not sure signs, it takes one more."""
        for olds, news in self._pairing.groups(self._olds, self._news, _all(*keys)):
            if _are_scaled(olds, news) if olds[1:] else is_sure and not news[1:]:
                self._pairing.in_order(olds, news)
                continue
            by_work = _BY_WORK if _keep_their_sizes(olds, news) else ()
            self._pairing.by(olds, news, *by_work, _modules, *_BY_CONTEXT)
            if is_sure:
                self._pairing.by(olds, news, _size, lambda unit: unit.calls, lambda unit: True)

    def _pair_unedited(self) -> None:
        self._pair(self._file, lambda unit: unit.line if self.is_unedited(unit.file) else None)
        self._pair(self._file, _text, _function)
        self._pair(self._file, _text, _has_run)
        self._pair(_text, _has_run)
        self._pair(self._file, _text)
        self._pair(self._file, _form, _size)
        self._pair(_form, _size)
        self._pair(self._file, _work, _function, is_sure=False)
        self._pair(_work, _function, is_sure=False)
        self._pair(self._file, _work, _size)
        self._pair(_work, _size)

    def _edits(self) -> dict[Unit, Hashable]:
        """A stretch of OLD gave way to one of NEW if they follow or precede the same statement."""
        edits: dict[Unit, Hashable] = {}
        by_border: dict[Hashable, Hashable] = {}
        for file in (*self.new.files.values(), *self.old.files.values()):
            parts = [[*units] for _, units in groupby(file.units, self.partner.__contains__)]
            for before, units, after in zip([[], *parts], parts, [*parts[1:], []], strict=False):
                if units[0] not in self.partner:
                    end = self._file(units[0])
                    borders = [
                        (side, frozenset((near[0], self.partner[near[0]])) if near else end)
                        for side, near in enumerate((before[-1:], after[:1]))
                    ]
                    edit = next(filter(None, map(by_border.get, borders)), units[0])
                    by_border |= {border: edit for border in borders if border not in by_border}
                    edits |= dict.fromkeys(units, edit)
        return edits

    def _pair_edited(self) -> None:
        for sign in (_all(_head, _form), _all(_head, _has_run), _form, _modules, _callees, _work):
            self._pair(self.edits.get, sign)
