"""Runs every rule over a trace."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from tensorblame.analysis import overview
from tensorblame.analysis.devices import devices
from tensorblame.analysis.lines import places
from tensorblame.analysis.run_index import Claim, RunIndex
from tensorblame.diagnose.limits import FEWEST_STEPS, doubts, standing_limits
from tensorblame.leaks.driver import driver_growth
from tensorblame.leaks.graphs import graph_growth
from tensorblame.leaks.host import HEAP_ITSELF, host_growth
from tensorblame.leaks.piled_up import piled_up
from tensorblame.leaks.tensors import tensor_growth
from tensorblame.leaks.workers import worker_growth
from tensorblame.model.diagnosis import Diagnosis, Finding
from tensorblame.model.gravity import gravity, is_leak
from tensorblame.model.trace import Trace
from tensorblame.oom.postmortem import out_of_memory, unexplained_failure
from tensorblame.redact.messages import describe_fault
from tensorblame.retention.held_once import held_once
from tensorblame.retention.imbalance import imbalance
from tensorblame.retention.unregistered import unregistered_tensors

_Part = TypeVar("_Part")
_Rule = Callable[[RunIndex], Iterable[Claim]]

_RULES: list[_Rule] = [
    tensor_growth,
    piled_up,
    graph_growth,
    host_growth,
    worker_growth,
    driver_growth,
    held_once,
    unregistered_tensors,
    imbalance,
]


def _overlap(one: object, other: object) -> bool:
    """Whether two causes are the same, or one is a path that leads through the other."""
    if isinstance(one, tuple) and isinstance(other, tuple):
        return one[: len(other)] == other[: len(one)]
    return one is not None and one == other


def _repeats(claim: Claim, earlier: Claim) -> bool:
    finding, first = claim.finding, earlier.finding
    if finding.device != first.device and finding.allocated_at:
        return False
    same_lines = bool(finding.allocated_at) and finding.bytes_per_step is None
    same_lines = same_lines and finding.kind == first.kind
    same_lines = same_lines and places(finding) <= places(first)
    return same_lines or _overlap(claim.cause, earlier.cause)


def _one_for_each_cause(claims: list[Claim]) -> tuple[Finding, ...]:
    # A leak of any kind also strews small blocks over the host's heap.
    if any(is_leak(claim.finding) and claim.cause != HEAP_ITSELF for claim in claims):
        claims = [claim for claim in claims if claim.cause != HEAP_ITSELF]
    kept: list[Claim] = []
    # Of two claims on one cause, the graver stays, and then that of the rule listed first.
    for claim in sorted(claims, key=lambda claim: claim.finding.severity != "problem"):
        if not any(_repeats(claim, earlier) for earlier in kept):
            kept.append(claim)
    return tuple(sorted((claim.finding for claim in kept), key=gravity, reverse=True))


def diagnose(trace: Trace) -> Diagnosis:
    run = RunIndex(trace)
    claims: list[Claim] = []
    faults = []

    def guarded(name: str, work: Callable[[], _Part], otherwise: _Part) -> _Part:
        try:
            return work()
        except Exception as error:  # one broken part must not cost the user the whole report
            faults.append(f"{name} failed, so this report is incomplete: {describe_fault(error)}")
            return otherwise

    def apply(rule: _Rule) -> None:
        claims.extend(rule(run))

    for rule in _RULES:
        guarded(f"The rule {rule.__name__}", partial(apply, rule), None)
    findings = _one_for_each_cause(claims)
    doubted: list[str] = guarded("Listing the limits", lambda: list(doubts(run, findings)), [])
    is_clear = not (doubted or faults or trace.damage or trace.info.had_fault)
    # Only a scan can show that growth is harmless.
    if trace.is_snapshot and any(finding.bytes_per_step for finding in findings):
        is_clear = False
    unexplained = unexplained_failure(trace, "it could not be worked out")
    oom = guarded("The post-mortem", lambda: out_of_memory(run, findings), unexplained)
    has_problem = oom is not None or any(finding.severity == "problem" for finding in findings)
    return Diagnosis(
        verdict="problem" if has_problem else "healthy" if is_clear else "unknown",
        conclusive=is_clear and (oom is None or trace.steps >= FEWEST_STEPS),
        steps=trace.steps,
        step_source=guarded("Naming the steps", lambda: overview.step_source(trace), None),
        ended=trace.ended,
        devices=guarded("Summing up the devices", lambda: devices(run), ()),
        host=guarded("Summing up the host", lambda: overview.host(trace), None),
        findings=findings,
        oom=oom,
        limits=(*standing_limits(trace), *doubted, *faults),
    )
