"""Runs every rule over a trace."""

from collections.abc import Callable, Iterable

from tensorblame.diagnose import overview
from tensorblame.diagnose.devices import devices
from tensorblame.diagnose.driver_growth import driver_growth
from tensorblame.diagnose.evidence import Claim, Evidence
from tensorblame.diagnose.findings import Diagnosis, Finding
from tensorblame.diagnose.graph_growth import graph_growth
from tensorblame.diagnose.held_once import held_once
from tensorblame.diagnose.host_growth import HEAP_ITSELF, host_growth
from tensorblame.diagnose.imbalance import imbalance
from tensorblame.diagnose.oom import out_of_memory
from tensorblame.diagnose.piled_up import piled_up
from tensorblame.diagnose.stray_tensors import stray_tensors
from tensorblame.diagnose.tensor_growth import tensor_growth
from tensorblame.diagnose.worker_growth import worker_growth
from tensorblame.trace.model import Trace

_RULES: list[Callable[[Evidence], Iterable[Claim]]] = [
    tensor_growth,
    piled_up,
    graph_growth,
    host_growth,
    worker_growth,
    driver_growth,
    held_once,
    stray_tensors,
    imbalance,
]


def _rank(claim: Claim) -> tuple[bool, int, int]:
    finding = claim.finding
    return finding.severity != "problem", -(finding.bytes_per_step or 0), -finding.bytes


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
    same_lines = same_lines and {at.line for at in finding.allocated_at} <= {
        at.line for at in first.allocated_at
    }
    return same_lines or _overlap(claim.cause, earlier.cause)


def _one_for_each_cause(claims: list[Claim]) -> tuple[Finding, ...]:
    # A leak of any kind also strews small blocks over the host's heap.
    leaks = (c for c in claims if c.finding.severity == "problem" and c.finding.bytes_per_step)
    if any(claim.cause != HEAP_ITSELF for claim in leaks):
        claims = [claim for claim in claims if claim.cause != HEAP_ITSELF]
    kept: list[Claim] = []
    # Of two claims on one cause, the graver stays, and then that of the rule listed first.
    for claim in sorted(claims, key=lambda claim: claim.finding.severity != "problem"):
        if not any(_repeats(claim, earlier) for earlier in kept):
            kept.append(claim)
    return tuple(claim.finding for claim in sorted(kept, key=_rank))


def diagnose(trace: Trace) -> Diagnosis:
    evidence = Evidence(trace)
    claims: list[Claim] = []
    faults = []
    for rule in _RULES:
        try:
            claims += rule(evidence)
        except Exception as error:  # one broken rule must not cost the user the whole report
            faults.append(f"The rule {rule.__name__} failed, so findings may be missing: {error!r}")
    findings = _one_for_each_cause(claims)
    oom = out_of_memory(evidence, findings)
    has_problem = oom is not None or any(finding.severity == "problem" for finding in findings)
    is_clear = overview.can_judge_growth(trace) and not faults and not trace.damage
    return Diagnosis(
        verdict="problem" if has_problem else "healthy" if is_clear else "unknown",
        steps=trace.steps,
        step_source=overview.step_source(trace),
        ended=trace.ended,
        devices=devices(evidence),
        host=overview.host(trace),
        findings=findings,
        oom=oom,
        limits=(*overview.limits(trace), *faults),
    )
