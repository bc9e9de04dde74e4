"""What the tensors on a device are, at its peak or when it refused a request."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from tensorblame.diagnose.findings import Composition, ModuleBytes
from tensorblame.diagnose.holding import ScanView
from tensorblame.diagnose.lines import allocations, fold_layers, has_frame, runs_in_module
from tensorblame.diagnose.paths import Path
from tensorblame.diagnose.timeline import Timeline
from tensorblame.trace.model import NO_PYTHON_STACK, Site, Trace, tensor_space
from tensorblame.trace.scan import GRADIENT, PARAMETER, Share

PARAMETERS, GRADIENTS, OPTIMIZER = "parameters", "gradients", "optimizer state"
ACTIVATIONS, INPUTS, TEMPORARIES = "saved activations", "inputs", "temporaries"
REPLICAS, GATHERED, WORKSPACES, OTHER = (
    "replicas",
    "gathered outputs",
    "workspaces",
    "other tensors",
)

GROW_WITH_BATCH = (ACTIVATIONS, INPUTS, TEMPORARIES, GATHERED)
_MOST_MODULES = 12


def _seen_as(path: Path, share: Share) -> str:
    is_buffer = any(hop.text == "_buffers" for hop in path.hops) and not path.leaf.autograd_nodes
    if share.roles & PARAMETER or is_buffer:
        return PARAMETERS
    if share.roles & GRADIENT:
        return GRADIENTS
    if path.first_level("optimizer") is not None:
        return OPTIMIZER
    return ACTIVATIONS if path.leaf.autograd_nodes else OTHER


def _is_in_backward(site: Site) -> bool:
    return (
        has_frame(site, "/torch/autograd/", "backward")
        or has_frame(site, "/autograd/", "grad")
        or has_frame(site, NO_PYTHON_STACK)
    )


def _is_renewed(site: Site) -> bool:
    return bool(site.stack and site.stack.function) and site.calls > 2 * site.live_blocks


def workspace_bytes(trace: Trace) -> dict[int, int]:
    """PyTorch's own memory has no Python holder and, once taken, stays the same at every scan."""
    history: dict[int, list[int]] = {}
    for scan in trace.scans:
        unheld = dict(scan.unheld)
        for site in unheld.keys() | history.keys():
            history.setdefault(site, []).append(unheld.get(site, 0))
    return {
        site: min(amounts)
        for site, amounts in history.items()
        if (len(amounts) > 1 or trace.scans[-1].moment == "exit") and amounts[-1] == min(amounts)
    }


class Composer:
    """Sorts sites by their stacks, by how their blocks were freed, and by what scans saw."""

    def __init__(self, trace: Trace, timeline: Timeline, views: list[ScanView]) -> None:
        self._trace = trace
        self._workspaces = workspace_bytes(trace)
        self._seen: dict[int, Counter[str]] = defaultdict(Counter)
        for view in views:
            seen: dict[int, Counter[str]] = defaultdict(Counter)
            for path in view.paths:
                for share in path.leaf.shares:
                    seen[share.site][_seen_as(path, share)] += share.bytes
            for site, amounts in seen.items():
                self._seen[site] |= amounts
        # What a site has added since the last scan is taken to be more of the same.
        for site, amounts in self._seen.items():
            most = max((live for live, _ in timeline.changes.get(site, {}).values()), default=0)
            unseen = most - amounts.total() - self._workspaces.get(site, 0)
            amounts[amounts.most_common(1)[0][0]] += max(unseen, 0)

    def _by_stack(self, site: Site) -> str:
        if has_frame(site, "/torch/optim/"):
            return OPTIMIZER if has_frame(site, "/torch/optim/", "_init_group") else TEMPORARIES
        if has_frame(site, "/torch/utils/data/") or has_frame(site, "/torch/nn/", "scatter"):
            return INPUTS
        if has_frame(site, "/torch/nn/", "__init__") or has_frame(site, "/torch/nn/", "_apply"):
            return PARAMETERS
        if runs_in_module(site) or has_frame(site, "/torch/nn/functional"):
            return TEMPORARIES
        if has_frame(site, "/torch/serialization"):
            return OTHER
        # With no scan to say otherwise, weights made in a loop would pass for inputs.
        if self._trace.is_snapshot and not (self._trace.samples and _is_renewed(site)):
            return OTHER
        return INPUTS if site.calls >= max(self._trace.steps // 2, 2) else OTHER

    def _limits(self, index: int, freed_by_backward: int | None) -> Iterator[tuple[str, float]]:
        """Categories in order of certainty, each with the most bytes that it can take."""
        site, seen, rest = self._trace.sites[index], self._seen[index], float("inf")
        yield WORKSPACES, self._workspaces.get(index, 0)
        if _is_in_backward(site):
            if freed_by_backward is None:
                yield from ((GRADIENTS, seen[GRADIENTS] or seen[OTHER]), (TEMPORARIES, rest))
            yield from ((TEMPORARIES, freed_by_backward or 0), (GRADIENTS, rest))
        if has_frame(site, "/torch/nn/parallel/", "replicate"):
            yield REPLICAS, rest
        if has_frame(site, "/torch/nn/parallel/", "gather"):
            yield GATHERED, rest
        yield from ((name, seen[name]) for name in (PARAMETERS, GRADIENTS, OPTIMIZER))
        by_stack = self._by_stack(site)
        yield ACTIVATIONS, max(freed_by_backward or 0, seen[ACTIVATIONS])
        yield OTHER, seen[OTHER] if by_stack == TEMPORARIES else 0
        yield by_stack, rest

    def _compose(self, amounts: Mapping[int, int], *, at_peak: bool) -> Composition:
        categories: Counter[str] = Counter()
        modules: Counter[str] = Counter()
        for index, left in amounts.items():
            site = self._trace.sites[index]
            modules[fold_layers(site.module)] += left if site.module else 0
            for name, limit in self._limits(index, site.freed_by_backward if at_peak else None):
                taken = int(min(left, limit))
                categories[name] += taken
                left -= taken
        return Composition(
            dict((+categories).most_common()),
            tuple(ModuleBytes(*entry) for entry in (+modules).most_common(_MOST_MODULES)),
            allocations(self._trace, amounts),
        )

    def _sites_on(self, device: str) -> list[tuple[int, Site]]:
        space = tensor_space(device)
        return [
            (index, site) for index, site in enumerate(self._trace.sites) if site.space == space
        ]

    def at_peak(self, device: str) -> Composition:
        amounts = {
            i: site.bytes_at_peak for i, site in self._sites_on(device) if site.bytes_at_peak
        }
        return self._compose(amounts, at_peak=True)

    def at_refusal(self, device: str) -> Composition:
        sites = self._sites_on(device)
        amounts = {i: site.bytes_at_refusal for i, site in sites if site.bytes_at_refusal}
        return self._compose(amounts, at_peak=False)
