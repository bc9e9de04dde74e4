"""Sorts the findings of two runs into those that are new, gone, in both, or unknown."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse

from tensorblame.compare.code import Code, Place
from tensorblame.compare.matching import Matching
from tensorblame.compare.runs import Run
from tensorblame.diagnose.rules import assess
from tensorblame.model.diagnosis import Finding, Line
from tensorblame.model.diff import Blindness, Side
from tensorblame.model.sources import Sources
from tensorblame.model.trace import Trace

_AS_LONG = 0.9  # a run with this share of another's steps
_MAIN_SHARE = 0.25  # of a finding's bytes, for a line to stand for it
_NO_DRIVER = {"no-cupti", "cupti-left-to-profiler"}


@dataclass
class Sorting:
    new: list[Finding] = field(default_factory=list)
    fixed: list[Finding] = field(default_factory=list)
    kept: list[Finding] = field(default_factory=list)
    unknown: list[tuple[Side, Blindness, Finding]] = field(default_factory=list)


def _is_harmless(finding: Finding) -> bool:
    return finding.severity == "note" and not finding.undecided


def _comes_by_chance(finding: Finding) -> bool:
    """How far malloc's heap settles differs between runs of one program."""
    return _is_harmless(finding) and finding.kind == "host-heap" and not finding.holder


def _findings_of(trace: Trace) -> list[Finding]:
    return [candidate.finding for candidate in assess(trace).candidates]


class _View:
    """A run's findings, with their lines in terms that both runs share."""

    def __init__(self, run: Run, code: Code, matching: Matching, shared: set[str]) -> None:
        self.shared = shared  # the fingerprints that both runs have
        self.run, self._code, self._matching = run, code, matching
        self._cut: dict[int, list[Finding]] = {}

    def place(self, line: Line | None) -> Place | None:
        return self._code.place(line.file, line.line) if line else None

    def lines(self, finding: Finding) -> set[Hashable]:
        """Its main statements. Those that an edit has replaced count as their replacements."""
        large = (at for at in finding.allocated_at if at.bytes >= _MAIN_SHARE * finding.bytes)
        units = [at.unit for at in map(self.place, [*finding.allocated_at[:1], *large]) if at]
        partner = self._matching.partner
        return {
            frozenset((unit, partner[unit])) if unit in partner else self._matching.edits[unit]
            for unit in units
        }

    def has_new_store(self, finding: Finding) -> bool:
        """Whether the statement that stores it is known, and the other run had none like it."""
        place = self.place(finding.stored_at)
        return bool(place and place.unit.statement and place.unit not in self._matching.partner)

    def was_left_out(self, finding: Finding, other: Run) -> bool:
        """Whether the other program still has the function that allocates it, but never ran it."""
        place = self.place(finding.allocated_at[0]) if finding.allocated_at else None
        if not (
            place and place.unit.function and (partner := self._matching.partner.get(place.unit))
        ):
            return False
        if self.run.witness.info.role in ("worker", "child"):  # a healthy one may leave no trace
            return False
        alike = (unit for unit in place.unit.file.units if unit.function == place.unit.function)
        partners = filter(None, map(self._matching.partner.get, alike))
        has_run = (os.path.basename(partner.file.path), place.unit.function) in other.functions
        return not (has_run or any(unit.function for unit in partners))

    def after_steps(self, steps: int) -> list[Finding]:
        """What it would have shown, had it ended then."""
        if steps not in self._cut:
            trace = self.run.witness
            samples = [sample for sample in trace.samples if sample.step <= steps]
            scans = [scan for scan in trace.scans if scan.step <= steps]
            self._cut[steps] = _findings_of(replace(trace, samples=samples, scans=scans))
        return self._cut[steps]

    @cached_property
    def lacks_source(self) -> bool:
        trace = self.run.witness
        files = (file for file in self._code.files if file in trace.info.fingerprints)
        return any(trace.is_users(file) and not trace.sources.content(file) for file in files)

    @cached_property
    def cleared_by_source(self) -> list[Finding]:
        """What it would show too, if its source were gone."""
        shown = {f.fingerprint for f in self.run.diagnosis.findings if not _is_harmless(f)}
        findings = _findings_of(replace(self.run.witness, sources=Sources({})))
        return [finding for finding in findings if finding.fingerprint not in shown]

    @cached_property
    def shows_growth(self) -> bool:
        """Growth that stays undecided does not hide other growth."""
        if self.run.diagnosis.conclusive or self.run.is_job or self.run.diagnosis.oom:
            return self.run.diagnosis.conclusive
        found = assess(self.run.witness)
        return not (found.doubts or found.faults)


def _is_same(finding: Finding, own: _View, candidate: Finding, other: _View) -> bool:
    """A fingerprint has the names of a file, a function and a variable, which may change."""
    if finding.fingerprint == candidate.fingerprint:
        return True
    if candidate.fingerprint in own.shared or finding.fingerprint in own.shared:
        return False  # one of them is accounted for, and two causes may share a line
    if (finding.bytes_per_step is None) != (candidate.bytes_per_step is None):
        return False
    shares_line = bool(own.lines(finding) & other.lines(candidate))
    if not (finding.holder and candidate.holder):
        return shares_line or (finding.kind == candidate.kind and not finding.allocated_at)
    if finding.holder == candidate.holder:
        return shares_line or finding.kind == candidate.kind
    has_lines = finding.allocated_at or candidate.allocated_at
    is_alike = shares_line if has_lines else finding.kind == candidate.kind
    return is_alike and not (own.has_new_store(finding) or other.has_new_store(candidate))


def _is_among(finding: Finding, own: _View, candidates: Iterable[Finding], other: _View) -> bool:
    """A problem is not, where its cause has been judged harmless."""
    return any(
        _is_same(finding, own, candidate, other)
        for candidate in candidates
        if finding.severity == "note" or not _is_harmless(candidate)
    )


def _blindness(finding: Finding, own: _View, other: _View) -> Blindness | None:
    """Why the other run could not have shown it, if so."""
    run, trace = other.run, other.run.witness
    if own.run.witness.knows.holders and not trace.knows.holders:
        return "snapshot"
    if run.is_damaged or run.had_fault:
        return "flawed"
    gpus = len(run.fullest.keys() - {"cpu"})
    if finding.device != "cpu" and gpus < 1 + (finding.kind == "device-imbalance"):
        return "device"
    if finding.kind == "outside-pytorch" and run.limit_codes & _NO_DRIVER:
        return "driver"
    ranks = {rank.rank for rank in run.diagnosis.ranks} or {0}
    if finding.ranks and ranks.isdisjoint(finding.ranks):
        return "rank"
    if finding.bytes_per_step is not None:
        if not other.shows_growth:
            return "inconclusive"
    elif trace.knows.holders and not _is_scanned_as_far(trace, own.run.witness):
        return "unscanned"
    is_shorter = run.diagnosis.steps < _AS_LONG * own.run.diagnosis.steps
    if is_shorter and not _is_among(finding, own, own.after_steps(run.diagnosis.steps), own):
        return "shorter"
    if own.was_left_out(finding, run):
        return "not-run"
    # The source can clear a suspect, and that of an old run is usually gone.
    if own.lacks_source and _is_among(finding, own, other.cleared_by_source, other):
        return "source"
    return None


def _is_scanned_as_far(trace: Trace, other: Trace) -> bool:
    if not trace.scans or (other.ended_normally and not trace.ended_normally):
        return False
    return not trace.scans[-1].is_cut_short or any(scan.is_cut_short for scan in other.scans[-1:])


def sort_findings(old_run: Run, new_run: Run, matching: Matching) -> Sorting:
    """`matching` is that of the witnesses."""
    olds, news = ({f.fingerprint for f in run.diagnosis.findings} for run in (old_run, new_run))
    old = _View(old_run, matching.old, matching, olds & news)
    new = _View(new_run, matching.new, matching, olds & news)
    sorting = Sorting()
    for own, other, changed in ((new, old, sorting.new), (old, new, sorting.fixed)):
        for finding in filterfalse(_comes_by_chance, own.run.diagnosis.findings):
            alike = [f for f in other.run.diagnosis.findings if _is_same(finding, own, f, other)]
            if _is_among(finding, own, alike, other):
                # What is left of a problem is listed with that.
                if own is new and any(_is_among(each, old, [finding], new) for each in alike):
                    sorting.kept.append(finding)
            elif blindness := _blindness(finding, own, other):
                sorting.unknown.append((own.run.side, blindness, finding))
            else:
                changed.append(finding)
    return sorting
