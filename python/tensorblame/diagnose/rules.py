"""Runs every rule over a trace."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from tensorblame.analysis import overview
from tensorblame.analysis.devices import devices
from tensorblame.analysis.observation import Candidate, Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.diagnose.candidates import candidate_for, one_for_each_cause
from tensorblame.diagnose.limits import doubts, growth_before_scans, standing_limits
from tensorblame.leaks.judge import judged_growth
from tensorblame.leaks.thresholds import FEWEST_STEPS, REPORT, Policy
from tensorblame.model.diagnosis import Diagnosis, OutOfMemory
from tensorblame.model.limits import Limit
from tensorblame.model.trace import Trace
from tensorblame.oom.postmortem import post_mortem, unexplained
from tensorblame.redact.messages import describe_fault
from tensorblame.retention.held_once import held_once
from tensorblame.retention.imbalance import imbalance
from tensorblame.retention.unregistered import unregistered_tensors
from tensorblame.wording.findings import word_finding
from tensorblame.wording.limits import word_limit
from tensorblame.wording.oom import word_post_mortem
from tensorblame.wording.steps import word_step_source

_Part = TypeVar("_Part")
Rule = Callable[[RunIndex], Iterable[Observation]]

_RULES: list[Rule] = [held_once, unregistered_tensors, imbalance]


@dataclass
class Assessment:
    """What the rules found, before any of it is worded."""

    run: RunIndex
    candidates: list[Candidate] = field(default_factory=list)  # the worst first
    doubts: list[Limit] = field(default_factory=list)  # why growth may have gone unseen
    faults: list[Limit] = field(default_factory=list)  # of the diagnosis itself

    @property
    def limits(self) -> list[Limit]:
        return [*standing_limits(self.run.trace), *self.doubts, *self.faults]

    @property
    def is_clear(self) -> bool:
        """Whether a leak would have shown."""
        trace = self.run.trace
        is_undecided = any(candidate.finding.undecided for candidate in self.candidates)
        is_flawed = self.faults or trace.damage or trace.info.had_fault
        return not (self.doubts or is_flawed or is_undecided)

    def guard(self, part: str, work: Callable[[], _Part], otherwise: _Part) -> _Part:
        """One broken part must not cost the user the whole report."""
        try:
            return work()
        except Exception as error:
            self.faults.append(Limit("part-failed", part, detail=describe_fault(error)))
            return otherwise

    def apply(self, rule: Rule) -> None:
        def add() -> None:
            self.candidates.extend(candidate_for(self.run, seen) for seen in rule(self.run))

        self.guard(f"The rule {rule.__name__}", add, None)


def assess(trace: Trace, policy: Policy = REPORT) -> Assessment:
    def growth(run: RunIndex) -> Iterable[Observation]:
        return judged_growth(run, policy)

    found = Assessment(RunIndex(trace))
    for rule in (growth, *_RULES):
        found.apply(rule)
    found.candidates = one_for_each_cause(found.run, found.candidates)
    found.doubts = found.guard("Listing the limits", lambda: [*doubts(trace)], [])
    if not any(one.observation.outcome for one in found.candidates):
        found.doubts += growth_before_scans(trace)
    return found


def _out_of_memory(found: Assessment) -> OutOfMemory | None:
    if not (failure := found.run.trace.info.failure):
        return None
    return found.guard(
        "The post-mortem",
        lambda: word_post_mortem(post_mortem(found.run, failure, found.candidates)),
        word_post_mortem(unexplained(failure, "not worked out")),
    )


def diagnosis_of(found: Assessment) -> Diagnosis:
    run, trace, is_clear = found.run, found.run.trace, found.is_clear
    oom = _out_of_memory(found)
    has_problem = oom or any(one.finding.severity == "problem" for one in found.candidates)
    return Diagnosis(
        verdict="problem" if has_problem else "healthy" if is_clear else "unknown",
        conclusive=is_clear and (oom is None or trace.steps >= FEWEST_STEPS),
        steps=trace.steps,
        step_source=found.guard(
            "Naming the steps", lambda: word_step_source(overview.step_sources(trace)), None
        ),
        ended=trace.ended,
        devices=found.guard("Summing up the devices", lambda: devices(run), ()),
        host=found.guard("Summing up the host", lambda: overview.host(trace), None),
        findings=tuple(map(word_finding, found.candidates)),
        oom=oom,
        limits=tuple(map(word_limit, found.limits)),  # last, as the parts above may add to them
    )


def diagnose(trace: Trace) -> Diagnosis:
    return diagnosis_of(assess(trace))
