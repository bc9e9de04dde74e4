"""Why two runs differ in more than their code."""

from collections.abc import Iterator

from tensorblame.compare.code import Unit
from tensorblame.compare.matching import Matching
from tensorblame.compare.runs import Run
from tensorblame.model.diff import Caveat
from tensorblame.model.limits import DUMP_ONLY, PARTIAL_PEAK

_TELLING_SHARE = 0.05  # of the peak, that growth adds in the steps that only one run made
_RELATED = 0.3  # the share of their statements that two versions of a program have in common


def _growth_in_extra_steps(run: Run, other: Run) -> bool:
    extra = run.diagnosis.steps - other.diagnosis.steps
    return any(
        (finding.bytes_per_step or 0) * extra > _TELLING_SHARE * run.peak(finding.device)
        for finding in run.diagnosis.findings
        if finding.allocated_at
    )


def _flaws(run: Run) -> Iterator[Caveat]:
    side, diagnosis = run.side, run.diagnosis
    if run.is_damaged:
        yield Caveat("damaged", side)
    if run.had_fault:
        yield Caveat("fault", side)
    if diagnosis.oom:
        yield Caveat("ran-out", side)
    elif diagnosis.ended in ("error", "killed"):
        yield Caveat("cut-short", side)
    elif diagnosis.ended != "finished" and run.witness.knows.ending:
        yield Caveat("running", side)
    if not run.fullest:
        yield Caveat("no-tensors", side)
    if run.limit_codes & PARTIAL_PEAK:
        yield Caveat("partial-peak", side)
    if run.limit_codes & DUMP_ONLY:
        yield Caveat("dump-only", side)
    if 1 < len(diagnosis.ranks) < (diagnosis.world_size or 0):
        yield Caveat("ranks-missing", side)


def obstacles(run: Run, other: Run) -> Iterator[Caveat]:
    """What keeps the peak of `run` from being compared with the other's."""
    side, steps = run.side, run.diagnosis.steps
    yield from (flaws := [*_flaws(run)])
    if not (flaws or run.diagnosis.knows_peak):  # as when a process was not recorded
        yield Caveat("partial-peak", side)
    sizes = [each.diagnosis.world_size or len(each.diagnosis.ranks) or 1 for each in (run, other)]
    if sizes[0] > sizes[1]:
        yield Caveat("other-world-size", side, *map(str, sizes))
    if run.witness.knows.whole_run and other.witness.knows.whole_run:
        counts = f"{steps:,}", f"{other.diagnosis.steps:,}"
        if run.fullest and steps <= 1 < other.diagnosis.steps:
            yield Caveat("one-step", side, *counts)
        if _growth_in_extra_steps(run, other):
            yield Caveat("grows-with-steps", side, *counts)


def _is_unchanged(matching: Matching, unit: Unit) -> bool:
    """In its text, or in what it allocates."""
    partner = matching.partner.get(unit)
    return partner is not None and (unit not in matching.edits or unit.size == partner.size)


def remarks(old: Run, new: Run, matching: Matching) -> Iterator[Caveat]:
    """What else the reader should know. `matching` is that of the witnesses."""
    versions = [run.witness.info.torch for run in (new, old)]
    if all(versions) and len(set(versions)) > 1:
        yield Caveat("other-torch", "new", *versions)
    if old.witness.knows != new.witness.knows:
        yield Caveat("snapshot-and-trace", "new" if old.witness.knows.holders else "old")
    for run in (old, new):
        if "history-begins-late" in run.limit_codes:
            yield Caveat("snapshot-steps", run.side)
    files = [[*code.files.values()] for code in (matching.old, matching.new)]
    ran = ([u for file in own for u in file.units if u.function] for own in files)
    shares = [sum(_is_unchanged(matching, u) for u in units) / len(units) for units in ran if units]
    if shares[1:] and max(shares) < _RELATED:
        yield Caveat("unrelated")
    edited = (file for own in files for file in own if not matching.is_unedited(file))
    if all(files) and any(not f.statements and not f.path.startswith("<") for f in edited):
        yield Caveat("no-outline")
