"""Rule: parameters, modules and device tensors that a module keeps in a plain container."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tensorblame.analysis.lines import allocations, has_frame
from tensorblame.analysis.run_index import Claim, RunIndex
from tensorblame.model.diagnosis import Finding, Severity
from tensorblame.model.run_info import UnregisteredTensors
from tensorblame.model.trace import StepKind
from tensorblame.units import size


def _consequence(run: RunIndex, stray: UnregisteredTensors) -> tuple[Severity, str] | None:
    in_replicas = f"in every DataParallel replica they stay on {stray.device}"
    sites = [run.trace.sites[site] for site, _ in stray.shares if site >= 0]
    if stray.holds == "tensors":
        # What a module collects as it runs is data, and the rules on growth judge that.
        if not any(has_frame(site, "", "__init__") for site in sites):
            return None
        return ("problem", in_replicas) if stray.replicated else ("note", ".to() misses them")
    if stray.registered_elsewhere:
        if stray.replicated:
            return "problem", f"they train well on one GPU, but {in_replicas}"
        return None
    missed = ".to(), state_dict() and DataParallel miss them"
    if stray.untrained and run.timeline.has_steps_of(StepKind.OPTIMIZER):
        return "problem", f"the optimizer neither trains them nor clears their .grad, and {missed}"
    # Marks hide the optimizer's steps, so here it is not known whether there is one.
    has_gradients = any(has_frame(site, "/torch/autograd/", "backward") for site in sites)
    if stray.untrained and has_gradients and run.timeline.has_steps_of(StepKind.MARK):
        return "problem", f"they get gradients, but are not among its parameters(), and {missed}"
    return ("problem" if stray.replicated or stray.left_behind else "note"), missed


def unregistered_tensors(run: RunIndex) -> Iterator[Claim]:
    """The instances of one class make one finding."""
    by_attribute: dict[str, list[tuple[UnregisteredTensors, Severity, str]]] = defaultdict(list)
    for stray in run.trace.info.strays:
        if consequence := _consequence(run, stray):
            by_attribute[f"{stray.module}.{stray.attribute}"].append((stray, *consequence))
    for holder, found in by_attribute.items():
        sites: Counter[int] = Counter()
        for stray, _, _ in found:
            sites.update(dict(stray.shares))
        stray, severity, effect = max(found, key=lambda entry: entry[1] == "problem")
        finding = Finding(
            kind="unregistered-parameter",
            severity=severity,
            device=stray.device,
            bytes=sites.total(),
            summary=f"{holder} keeps {size(sites.total())} of {stray.holds} in a plain "
            f"{stray.container}: {effect}",
            holder=holder,
            allocated_at=allocations(run.trace, sites),
            fix=f"Use {stray.replacement} instead of the {stray.container} self.{stray.attribute}.",
        )
        yield Claim(finding, holder)
