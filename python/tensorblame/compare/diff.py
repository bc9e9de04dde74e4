"""Puts together the difference between two runs."""

from collections.abc import Iterator

from tensorblame.compare.caveats import obstacles, remarks
from tensorblame.compare.findings import sort_findings
from tensorblame.compare.matching import Matching
from tensorblame.compare.peak import PeakComparison, categories, largest_first
from tensorblame.compare.runs import Run
from tensorblame.model.diff import (
    Caveat,
    DeviceChange,
    Diff,
    Remainder,
    RunSummary,
    UnknownFinding,
)
from tensorblame.model.trace import Trace
from tensorblame.wording.diff import word_blindness, word_caveat


def _device_pairs(old: Run, new: Run) -> Iterator[tuple[str, str]]:
    """A run may have been given other GPUs. A snapshot says nothing of the CPU."""
    olds, news = (
        sorted(run.fullest.keys() - other.fullest.keys() - {"cpu"}, key=lambda n: (len(n), n))
        for run, other in ((old, new), (new, old))
    )
    yield from (moved := dict(zip(olds, news, strict=False))).items()
    names = {*old.fullest, *new.fullest} - {*moved, *moved.values()}
    knows_host = old.witness.knows.host and new.witness.knows.host
    yield from ((name, name) for name in sorted(names) if name != "cpu" or knows_host)


class _Matchings:
    """One for each pair of traces, which devices mostly share."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, int], Matching] = {}

    def of(self, old: Trace, new: Trace) -> Matching:
        if (key := (id(old), id(new))) not in self._made:
            self._made[key] = Matching(old, new)
        return self._made[key]


def _trace(run: Run, device: str) -> Trace:
    return run.fullest.get(device, run.witness)


def _device(old: Run, new: Run, names: tuple[str, str], matchings: _Matchings) -> DeviceChange:
    old_trace, new_trace = _trace(old, names[0]), _trace(new, names[1])
    comparison = PeakComparison(matchings.of(old_trace, new_trace), *names)
    lines, modules = comparison.lines(), comparison.modules()
    by_category = categories(new_trace, names[1])
    by_category.subtract(categories(old_trace, names[0]))
    change = new.peak(names[1]) - old.peak(names[0])
    return DeviceChange(
        name=names[1],
        peak_change_bytes=change,
        old_peak_bytes=old.peak(names[0]),
        new_peak_bytes=new.peak(names[1]),
        old_rank=old.ranks.get(names[0]),
        new_rank=new.ranks.get(names[1]),
        lines=lines,
        modules=modules,
        categories=largest_first(by_category),
        remainder=Remainder(
            change - sum(line.change_bytes for line in lines),
            change - sum(module.change_bytes for module in modules),
            change - by_category.total(),
        ),
    )


def _summary(run: Run) -> RunSummary:
    own = run.diagnosis
    return RunSummary(
        path=run.path, verdict=own.verdict, steps=own.steps, ended=own.ended, limits=own.limits
    )


def compare(old: Run, new: Run) -> Diff:
    matchings, pairs = _Matchings(), [*_device_pairs(old, new)]
    devices = [_device(old, new, names, matchings) for names in pairs]
    devices.sort(key=lambda one: (one.name == "cpu", -abs(one.peak_change_bytes)))
    blocking = [*obstacles(old, new), *obstacles(new, old)]
    for run, other, index in ((old, new, 1), (new, old, 0)):
        lone = [names[0] for names in pairs if names[index] not in {"cpu", *other.fullest}]
        blocking += [Caveat("only-device", run.side, ", ".join(lone))] * bool(lone)
    matching = matchings.of(old.witness, new.witness)
    rest = [Caveat("other-device", "new", to, was) for was, to in pairs if was != to]
    rest += remarks(old, new, matching)
    findings = sort_findings(old, new, matching)
    return Diff(
        comparable=not blocking,
        old=_summary(old),
        new=_summary(new),
        devices=tuple(devices),
        new_findings=tuple(findings.new),
        fixed_findings=tuple(findings.fixed),
        kept_findings=tuple(findings.kept),
        unknown_findings=tuple(
            UnknownFinding(side, word_blindness(why, side), finding)
            for side, why, finding in findings.unknown
        ),
        limits=tuple(map(word_caveat, blocking + rest)),
    )
