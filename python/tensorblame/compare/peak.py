"""The change in one device's peak, by line, module and category."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensorblame.analysis.lines import fold_layers
from tensorblame.analysis.run_index import RunIndex
from tensorblame.compare.code import Code, Place, Unit
from tensorblame.compare.matching import Matching
from tensorblame.compare.pairing import Pairing, groups
from tensorblame.model.diff import LineChange, ModuleChange
from tensorblame.model.trace import Site, Trace, tensor_space


class _Kind(NamedTuple):
    callee: str
    module: str  # without its root, which goes by a class's name
    block: int  # the size of each


@dataclass(eq=False)
class _Lot:
    """Like blocks of one line, at both peaks."""

    place: Place  # in NEW, if it has that statement
    kind: _Kind
    change: int = 0
    callers: frozenset[Unit] = frozenset()


def _at_peak(trace: Trace, device: str) -> Iterator[tuple[int, Site]]:
    space = tensor_space(device)
    return ((i, s) for i, s in enumerate(trace.sites) if s.space == space and s.bytes_at_peak)


def _by_block_size(trace: Trace, index: int) -> Counter[int]:
    site, sizes = trace.sites[index], Counter[int]()
    for lot in trace.lots.get(index, ()):
        sizes[lot.size] += lot.size * lot.at_peak
    if sizes.total() == site.bytes_at_peak:
        return +sizes
    return Counter({site.total // max(site.calls, 1): site.bytes_at_peak})


def largest_first(changes: Mapping[str, int]) -> dict[str, int]:
    changed = (entry for entry in changes.items() if entry[1])
    return dict(sorted(changed, key=lambda entry: (-abs(entry[1]), entry[0])))


def categories(trace: Trace, device: str) -> Counter[str]:
    composer, found = RunIndex(trace).composer, Counter[str]()
    for index, _ in _at_peak(trace, device):
        found.update(composer.split_at_peak(index))
    return found


@dataclass(eq=False)
class _Module:
    name: str
    bytes: int
    places: set[Place]


class PeakComparison:
    def __init__(self, matching: Matching, old_device: str, new_device: str) -> None:
        self._matching, self._devices = matching, (old_device, new_device)
        self._lots: dict[tuple[Place, _Kind], _Lot] = {}
        self._old, self._new = Counter[Place](), Counter[Place]()
        self._origins: dict[Place, Place] = {}  # where OLD had the bytes of a line
        self._add(matching.old, old_device, self._old, -1)
        self._add(matching.new, new_device, self._new, 1)
        self._follow_moves(lambda lot: (lot.kind.callee, lot.kind.block))
        self._follow_moves(self._kind_at_any_size)
        self._follow_calls()

    def _place(self, code: Code, place: Place) -> Place:
        return self._matching.renumbered(place) if code is self._matching.old else place

    def _add(self, code: Code, device: str, totals: Counter[Place], sign: int) -> None:
        for index, site in _at_peak(code.trace, device):
            if not (stack := code.stacks[index]):
                continue
            own = code.place_of(stack[0][0])
            place, *callers = (self._place(code, code.place_of(frame)) for frame, _ in stack)
            totals[place] += site.bytes_at_peak
            if sign < 0:
                self._origins.setdefault(place, own)
            for block, count in _by_block_size(code.trace, index).items():
                kind = _Kind(stack[0][1], fold_layers(site.module).partition(".")[2], block)
                lot = self._lots.setdefault((place, kind), _Lot(place, kind))
                lot.change += sign * count
                lot.callers |= {caller.unit for caller in callers}

    def _kind_at_any_size(self, lot: _Lot) -> Hashable:
        """Calls of native code look all alike, so they are followed only within a statement."""
        return lot.kind.callee or lot.place.unit, lot.kind.module

    def _homes(self, unit: Unit) -> set[Hashable]:
        """What it shares with the statements that its work may have gone to, or come from."""
        is_reshaped = self._matching.is_reshaped(unit)
        return {self._matching.edits.get(unit), unit if is_reshaped else None} - {None}

    def _has_passed_on(self, caller: _Lot, callee: _Lot) -> bool:
        """Whether one run does in a function of its own what the other did on the calling line."""
        unit, homes = caller.place.unit, self._homes(caller.place.unit)
        if callee.place.unit in self._matching.partner:
            return False
        if any(homes & self._homes(each) for each in callee.callers):
            return True
        pair = unit, self._matching.partner.get(unit, unit)
        return unit in callee.callers and any(caller.kind.callee not in u.callees for u in pair)

    def _is_move(self, loss: _Lot, gain: _Lot) -> bool:
        is_near = self._homes(loss.place.unit) & self._homes(gain.place.unit)
        return bool(is_near) or self._has_passed_on(loss, gain) or self._has_passed_on(gain, loss)

    def _follow_moves(self, key: Callable[[_Lot], Hashable]) -> None:
        """An edit may split a line, join some, or move a part to a function. So OLD's blocks count
        for the line of NEW that has their like, where the edit connects the two."""
        partner = self._matching.partner
        callers = {
            u for lot in self._lots.values() if lot.place.unit not in partner for u in lot.callers
        }
        lots = [
            lot
            for lot in self._lots.values()
            if self._homes(lot.place.unit) or lot.place.unit in callers
        ]
        losses, gains = ([lot for lot in lots if lot.change * sign > 0] for sign in (-1, 1))
        for lost, gained in groups(losses, gains, key):
            for loss in lost:
                gained = [gain for gain in gained if gain.change]
                for gain in sorted(gained, key=lambda gain: gain.kind != loss.kind):
                    if loss.change and self._is_move(loss, gain):
                        self._move(loss, gain, min(-loss.change, gain.change))

    def _follow_calls(self) -> None:
        """What is left of a statement that is gone goes to the one that makes its call now."""
        matching, heirs = self._matching, defaultdict(list)
        for unit in (unit for file in matching.new.files.values() for unit in file.units):
            for callee in filter(None, unit.callees if unit in matching.edits else ()):
                heirs[matching.edits[unit], callee].append(Place(unit, unit.line))
        for lot in self._lots.values():
            found = heirs.get((matching.edits.get(lot.place.unit), lot.kind.callee), [])
            if len(found) == 1 and not matching.new.has(lot.place.unit):
                self._move(lot, _Lot(found[0], lot.kind), -lot.change)

    def _move(self, loss: _Lot, gain: _Lot, count: int) -> None:
        loss.change += count
        gain.change -= count
        self._old[loss.place] -= count
        self._old[gain.place] += count
        self._origins.setdefault(gain.place, self._origins[loss.place])

    def _line(self, place: Place) -> LineChange:
        matching, (unit, line) = self._matching, place
        is_in_new = matching.new.has(unit)
        origin = self._origins.get(place)
        if origin is None and unit in matching.partner:
            origin = matching.renumbered(place)
        code = matching.new if is_in_new else matching.old
        return LineChange(
            file=(unit.file if is_in_new else matching.files.get(unit.file, unit.file)).path,
            line=line if is_in_new else None,
            change_bytes=self._new[place] - self._old[place],
            old_bytes=self._old[place],
            new_bytes=self._new[place],
            function=unit.function or (origin and origin.unit.function) or "",
            source=code.trace.sources.line(unit.file.path, line),
            old_file=origin.unit.file.path if origin else None,
            old_line=origin.line if origin else None,
        )

    def lines(self) -> tuple[LineChange, ...]:
        changed = (at for at in {**self._new, **self._old} if self._new[at] != self._old[at])
        lines = map(self._line, changed)
        return tuple(sorted(lines, key=lambda at: (-abs(at.change_bytes), at.file, at.line or 0)))

    def _modules(self, code: Code, device: str) -> list[_Module]:
        found: dict[str, _Module] = defaultdict(lambda: _Module("", 0, set()))
        space = tensor_space(device)
        for index, stack in code.stacks.items():
            if (site := code.trace.sites[index]).module and site.space == space:
                module = found[name := fold_layers(site.module)]
                module.name = name
                module.bytes += site.bytes_at_peak
                module.places.update(self._place(code, code.place_of(at)) for at, _ in stack[:1])
        return [*found.values()]

    def modules(self) -> tuple[ModuleChange, ...]:
        """One that has been renamed is known by the end of its path, or by its lines."""
        olds, news = map(self._modules, (self._matching.old, self._matching.new), self._devices)
        pairing = Pairing[_Module]()
        pairing.by(olds, news, lambda module: module.name)
        pairing.by(
            olds,
            news,
            lambda module: module.name.partition(".")[2] or None,
            lambda module: (frozenset(module.places), module.bytes),
        )
        for old, new in pairing.groups(olds, news, lambda module: frozenset(module.places)):
            if len(old) == len(new):
                pairing.in_order(old, new)
        rows = [(one.name, one.bytes, 0) for one in pairing.unpaired(olds)]
        rows += [
            (one.name, pairing.partner[one].bytes if one in pairing.partner else 0, one.bytes)
            for one in news
        ]
        changes = (ModuleChange(name, new - old, old, new) for name, old, new in rows if old != new)
        return tuple(sorted(changes, key=lambda one: (-abs(one.change_bytes), one.module)))
