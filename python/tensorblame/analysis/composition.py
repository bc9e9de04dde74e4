"""What the tensors on a device are, at its peak or when it refused a request."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set

from tensorblame.analysis.growth.timeline import Timeline
from tensorblame.analysis.holders.holder_path import ScanView
from tensorblame.analysis.holders.paths import Path
from tensorblame.analysis.lines import allocations, fold_layers, is_recomputed, phase_of
from tensorblame.analysis.peak_tensors import Blocks, largest_tensors
from tensorblame.model.diagnosis import Composition, ModuleBytes
from tensorblame.model.frame_roles import FrameRole
from tensorblame.model.scan import GRADIENT, PARAMETER, SHARD
from tensorblame.model.shapes import Shape
from tensorblame.model.trace import Pool, Site, Trace, tensor_space

PARAMETERS, GRADIENTS, OPTIMIZER = "parameters", "gradients", "optimizer state"
ACTIVATIONS, INPUTS, TEMPORARIES = "saved activations", "inputs", "temporaries"
REPLICAS, GATHERED, WORKSPACES, OTHER = (
    "replicas",
    "gathered outputs",
    "workspaces",
    "other tensors",
)
OPTIMIZER_TEMPORARIES = "optimizer temporaries"
SHARDS, UNSHARDED, BUCKETS = "parameter shards", "gathered parameters", "gradient buckets"

GROW_WITH_BATCH = (ACTIVATIONS, INPUTS, TEMPORARIES, GATHERED)
LASTING = (PARAMETERS, SHARDS, OPTIMIZER, WORKSPACES)
_SEEN_CATEGORIES = (SHARDS, PARAMETERS, GRADIENTS, OPTIMIZER, ACTIVATIONS, OTHER)
_MOST_MODULES = 12
_MOST_REPLACED_BLOCKS = 2
_CATEGORY_BY_ROLE: dict[FrameRole, str] = {  # the first that fits
    "optimizer set-up": OPTIMIZER,
    "data loader": INPUTS,
    "scatter": INPUTS,
    "collective": TEMPORARIES,
    "building a module": PARAMETERS,
    "module call": TEMPORARIES,
    "functional": TEMPORARIES,
    "unpickling": OTHER,
}


def _seen_as(path: Path, roles: int) -> str:
    is_buffer = any(hop.text == "_buffers" for hop in path.hops) and not path.leaf.autograd_nodes
    if roles & SHARD:
        return SHARDS
    if roles & PARAMETER or is_buffer:
        return PARAMETERS
    if roles & GRADIENT:
        return GRADIENTS
    if path.first_level("optimizer") is not None:
        return OPTIMIZER
    return ACTIVATIONS if path.leaf.autograd_nodes else OTHER


def _sorted_by_category(view: ScanView) -> dict[str, dict[int, int]]:
    seen: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for path in view.paths:
        kinds = {share.roles for share in path.leaf.shares}
        amounts = {roles: seen[_seen_as(path, roles)] for roles in kinds}
        for site, count, _, roles in path.leaf.shares:
            amounts[roles][site] += count
    return seen


def _is_renewed(site: Site) -> bool:
    return bool(site.stack and site.stack.function) and site.calls > 2 * site.live_blocks


def _is_one_for_each_thread(site: Site, threads: int) -> bool:
    """DataParallel's threads race for library handles, so a late step may take another workspace.

    Each handle has at most two.
    """
    return "replica" in site.roles and site.live_blocks <= 2 * threads


def _makes_buckets(site: Site) -> bool:
    return site.stack is not None and "making buckets" in site.stack.roles


def _earlier_buckets(trace: Trace, workspaces: Mapping[int, int]) -> dict[int, int]:
    """The part of the workspaces that is buckets from before the recording, which have no stack."""
    left = Counter(trace.info.gradient_buckets)
    for site in filter(_makes_buckets, trace.sites):
        left[site.space.device] -= site.total
    earlier = ((index, trace.sites[index]) for index in workspaces)
    return {
        index: min(workspaces[index], max(left[site.space.device], 0))
        for index, site in earlier
        if site.stack and not site.stack.function
    }


def workspace_bytes(trace: Trace) -> dict[int, int]:
    """PyTorch's own memory has no Python holder and, once taken, stays the same at every scan."""
    history: dict[int, list[int]] = {}
    for scan in trace.scans:
        unheld = dict(scan.unheld)
        for site in unheld.keys() | history.keys():
            history.setdefault(site, []).append(unheld.get(site, 0))
    threads = sum(space.pool is Pool.CUDA_TENSORS for space in trace.peaks)
    return {
        site: amounts[-1]
        for site, amounts in history.items()
        if len(amounts) > 1 or trace.scans[-1].moment == "exit"
        if amounts[-1] == min(amounts) or _is_one_for_each_thread(trace.sites[site], threads)
    }


class Composer:
    """Sorts sites by their stacks, by how their blocks were freed, and by what scans saw."""

    def __init__(self, trace: Trace, timeline: Timeline, views: list[ScanView]) -> None:
        self._trace, self._timeline = trace, timeline
        self._alternating = {
            site: whole for sites, whole in timeline.alternating_sites.items() for site in sites
        }
        self._workspaces = workspace_bytes(trace)
        self._earlier_buckets = _earlier_buckets(trace, self._workspaces)
        # For each category and site, the most that any scan saw.
        self._seen: dict[str, dict[int, int]] = defaultdict(dict)
        for view in views:
            for category, amounts in _sorted_by_category(view).items():
                most_seen = self._seen[category]
                most_seen.update({s: n for s, n in amounts.items() if n > most_seen.get(s, 0)})
        totals: dict[int, int] = defaultdict(int)
        largest: dict[int, dict[int, int]] = {}
        for amounts in self._seen.values():
            for site, count in amounts.items():
                totals[site] += count
                if site not in largest or count > largest[site][site]:
                    largest[site] = amounts
        # What a site has added since the last scan is taken to be more of the same.
        for site in totals.keys() & timeline.by_site.keys():
            unseen = (
                max(timeline.by_site[site].bytes) - totals[site] - self._workspaces.get(site, 0)
            )
            largest[site][site] += max(unseen, 0)

    def _by_stack(self, index: int, roles: Set[FrameRole]) -> str:
        site = self._trace.sites[index]
        if phase_of(site) == "optimizer" and "optimizer set-up" not in roles:
            return OPTIMIZER_TEMPORARIES
        for role, category in _CATEGORY_BY_ROLE.items():
            if role in roles:
                return category
        # With no scan to say otherwise, weights made in a loop would pass for inputs.
        if not (self._trace.knows.holders or (self._trace.samples and _is_renewed(site))):
            return OTHER
        is_frequent = site.calls >= max(self._trace.steps // 2, 2)
        if not is_frequent or self._is_kept(index):
            return OTHER
        return INPUTS if site.stack else TEMPORARIES  # as on the threads of a process group

    def _is_kept(self, index: int) -> bool:
        series = self._alternating.get(index) or self._timeline.by_site.get(index)
        return series is not None and (
            max(series.blocks) * 2 > self._trace.sites[index].calls or series.keeps_rising
        )

    def _most_after_step(self, index: int) -> int:
        return max(series.bytes) if (series := self._timeline.by_site.get(index)) else 0

    def _outlasts_steps(self, index: int) -> bool:
        """Unlike what a running forward pass holds, or an output that the next step replaces."""
        if series := self._timeline.by_site.get(index):
            return max(series.blocks) > _MOST_REPLACED_BLOCKS or self._is_kept(index)
        return self._trace.ended_normally and self._trace.sites[index].live_bytes > 0

    def _failed_inputs(self, index: int) -> int:
        """A first step has no habits to go by, but the failed call has the shapes of its inputs."""
        call = self._trace.info.call_at_refusal
        shapes = [Shape(one.dtype, tuple(one.sizes)) for one in call.inputs] if call else []
        lots = self._trace.lots.get(index, ())
        return sum(
            lot.size * min(lot.at_refusal, shapes.count(lot.shape)) for lot in lots if lot.shape
        )

    def limits(self, index: int, freed_by_backward: int | None) -> Iterator[tuple[str, float]]:
        """Categories in order of certainty, each with the most bytes that it can take.

        A limit is a constant, or the greater of one and `freed_by_backward`. category_rules relies
        on that.
        """
        site, rest = self._trace.sites[index], float("inf")
        seen = {name: self._seen[name].get(index, 0) for name in _SEEN_CATEGORIES}
        roles = site.roles
        is_fsdps = "collective" not in roles  # gloo makes copies of its own
        if _makes_buckets(site):
            yield BUCKETS, rest
        if "unsharding" in roles:
            yield UNSHARDED if is_fsdps else TEMPORARIES, rest
        buckets = self._earlier_buckets.get(index, 0)
        yield from ((BUCKETS, buckets), (WORKSPACES, self._workspaces.get(index, 0) - buckets))
        if is_recomputed(site):
            yield ACTIVATIONS, rest
        if "backward" in roles:
            brief = BUCKETS if "reducing shards" in roles and is_fsdps else TEMPORARIES
            if freed_by_backward is None:
                yield from ((GRADIENTS, seen[GRADIENTS] or seen[OTHER]), (brief, rest))
            yield from ((brief, freed_by_backward or 0), (GRADIENTS, rest))
        if "sharding" in roles:
            yield SHARDS, rest
        if "replicate" in roles:
            yield REPLICAS, rest
        if "gather" in roles:
            yield GATHERED, rest
        yield from ((name, seen[name]) for name in (SHARDS, PARAMETERS, GRADIENTS, OPTIMIZER))
        by_stack = self._by_stack(index, roles)
        if by_stack == OTHER:
            yield INPUTS, self._failed_inputs(index)
        yield ACTIVATIONS, max(freed_by_backward or 0, seen[ACTIVATIONS])
        if by_stack == OPTIMIZER_TEMPORARIES:  # a scan may be lacking, as in a snapshot
            yield OPTIMIZER, max(self._most_after_step(index) - seen[OPTIMIZER], 0)
        if by_stack == TEMPORARIES and self._outlasts_steps(index):
            yield OTHER, seen[OTHER]
        yield by_stack, rest

    def _split(self, index: int, left: int, freed_by_backward: int | None) -> dict[str, int]:
        split: Counter[str] = Counter()
        for name, limit in self.limits(index, freed_by_backward):
            if taken := int(min(left, limit)):
                split[name] += taken
                left -= taken
            if not left:
                break
        return split

    def split_at_peak(self, index: int) -> dict[str, int]:
        """A site's bytes by category, the surest first."""
        site = self._trace.sites[index]
        return self._split(index, site.bytes_at_peak, site.freed_by_backward)

    def split_at_refusal(self, index: int) -> dict[str, int]:
        return self._split(index, self._trace.sites[index].bytes_at_refusal, None)

    def _blocks(self, index: int, whole: int, *, at_peak: bool) -> list[Blocks]:
        """Those that are known, unless a damaged trace makes them more than the whole."""
        blocks = [
            Blocks(lot.size, lot.shape, number)
            for lot in self._trace.lots.get(index, ())
            if lot.size and (number := lot.at_peak if at_peak else lot.at_refusal)
        ]
        return blocks if sum(some.size * some.number for some in blocks) <= whole else []

    def _compose(self, splits: Mapping[int, dict[str, int]], *, at_peak: bool) -> Composition:
        amounts = {index: sum(split.values()) for index, split in splits.items()}
        categories: Counter[str] = Counter()
        modules: Counter[str] = Counter()
        for index, split in splits.items():
            categories.update(split)
            if module := self._trace.sites[index].module:
                modules[fold_layers(module)] += amounts[index]
        blocks = {i: self._blocks(i, whole, at_peak=at_peak) for i, whole in amounts.items()}
        return Composition(
            dict(categories.most_common()),
            tuple(ModuleBytes(*entry) for entry in modules.most_common(_MOST_MODULES)),
            allocations(self._trace, amounts),
            largest_tensors(self._trace, splits, blocks),
        )

    def _sites_on(self, device: str) -> list[tuple[int, Site]]:
        space = tensor_space(device)
        sites = enumerate(self._trace.sites)
        return [(index, site) for index, site in sites if site.space == space]

    def at_peak(self, device: str) -> Composition:
        sites = self._sites_on(device)
        splits = {index: self.split_at_peak(index) for index, site in sites if site.bytes_at_peak}
        return self._compose(splits, at_peak=True)

    def at_refusal(self, device: str) -> Composition:
        splits = {
            index: self.split_at_refusal(index)
            for index, site in self._sites_on(device)
            if site.bytes_at_refusal
        }
        return self._compose(splits, at_peak=False)
