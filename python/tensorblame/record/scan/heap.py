"""Walks of the heap. All but scan_once must be called inside a pause."""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorblame.errors import TensorblameError, say
from tensorblame.extension import core
from tensorblame.formats.namespaces import without_namespaces
from tensorblame.model.scan import Group, Scan, Share
from tensorblame.model.trace import Pool
from tensorblame.record.scan.aliases import StandIns, without_aliases
from tensorblame.record.scan.budget import SMALLEST, Budget, Reach, Scope, full_budget
from tensorblame.record.scan.census import Instances, take_census, walk_within
from tensorblame.record.scan.estimates import Sampled, add_shares
from tensorblame.record.scan.hidden import Hidden, collect_hidden, inherits
from tensorblame.record.scan.roles import describe
from tensorblame.record.scan.spelling import key_filter
from tensorblame.record.scan.tolls import Tolls, tolls_of
from tensorblame.record.torch_api import hooks as torch_hooks
from tensorblame.record.torch_api import tensors as torch_tensors
from tensorblame.record.torch_api.operations import BusyError, tensors_at_rest
from tensorblame.units import MIB

_MOST_GROUPS = 2000
_SPARSE = 16
_MOST_MISSED_IF_QUICK = MIB
PATIENCE = 2.0  # seconds to wait for another thread's operation, outside a step


@dataclass
class Walk:
    """The groups still have the program's data in their keys. Amounts are bytes by site."""

    groups: list[Group]
    is_whole: bool
    is_cut_short: bool  # the budget ran out before all references had been followed
    is_cut_in_libraries: bool  # likewise, but only under the globals of libraries
    is_quick: bool = False  # it only followed the roots, though a whole walk was within the budget
    has_listed_all: bool = True  # of the tensors that have a Python object
    has_read_all: bool = True  # of those that were listed, with their graphs
    has_all_graphs: bool = True
    is_sparse: bool = False  # it took less than a sixteenth of some container
    estimated_bytes: int = 0
    live_bytes: int = 0
    unheld: Counter[int] = field(default_factory=Counter)  # known to have no Python object
    missed: Counter[int] = field(default_factory=Counter)  # with no holder found, but may have one

    @property
    def is_cut_anywhere(self) -> bool:
        return self.is_cut_short or self.is_cut_in_libraries or not self.has_read_all

    @property
    def autograd_nodes(self) -> int:
        return sum(group.autograd_nodes for group in self.groups)


def _heaviest(groups: list[Group]) -> list[Group]:
    """Keeps the heaviest branches. The blocks of the others count towards their kept ancestor."""
    weights = [group.weight for group in groups]
    for index in reversed(range(len(groups))):
        if groups[index].parent >= 0:
            weights[groups[index].parent] += weights[index]
    # A parent weighs at least as much as its child, and the sort is stable, so it is kept too.
    kept = sorted(sorted(range(len(groups)), key=lambda index: -weights[index])[:_MOST_GROUPS])
    renumbered = {-1: -1} | {old: new for new, old in enumerate(kept)}
    for index in reversed(range(len(groups))):
        group = groups[index]
        if index in renumbered:
            group.parent = renumbered[group.parent]
        elif group.parent >= 0:
            groups[group.parent].shares += group.shares
    return [groups[index] for index in kept]


def _show_inner_tensors(groups: list[Group]) -> None:
    """A tensor shows what the tensors in its attributes show. A wrapper has nothing else."""
    inner = [0] * len(groups)
    for index, group in reversed(list(enumerate(groups))):
        if group.hop.role == "tensor":
            inner[index] = group.bytes_in_view = group.bytes_in_view + inner[index]
        if group.parent >= 0 and group.hop.role not in ("node", "array"):
            inner[group.parent] += inner[index]


def _walk(
    reach: Reach, hidden: Hidden, stand_ins: StandIns, tolls: Tolls, *, knows_tensors: bool
) -> Walk:
    """`knows_tensors` says that `hidden` has every block that a Python object leads to."""
    described = len(hidden.tensors) + len(hidden.nodes)
    raw_groups, shares, cuts, is_cut_short, is_cut_in_libraries = core.walk_heap(
        walk_within(reach._replace(most_nodes=reach.most_nodes + 2 * described)),
        hidden.tensors,
        hidden.nodes,
        hidden.detours,
        hidden.links,
        hidden.blocks,
        stand_ins.ignored,
        stand_ins.namespaces,
        stand_ins.unwound,
        *tolls,
    )
    groups = []
    for parent, hop, shared, cycle, *amounts in raw_groups:
        group = Group(parent, describe(hop, stand_ins.roles), *amounts)  # type: ignore[arg-type]
        group.exact = shared[::-1]
        group.cycle = [describe(step) for step in cycle or ()]
        groups.append(group)
    _show_inner_tensors(groups)
    for index, freed, trails in cuts:
        groups[index].freed_bytes = freed
        groups[index].other_holders = [[describe(hop) for hop in trail] for trail in trails]

    live = Counter(dict(core.live_sites()))
    unseen, stranded, sampled = live.copy(), Counter[int](), []
    for index, site, size, blocks, roles, estimate in shares:
        unseen[site] -= size
        stranded[site] += size if index < 0 else 0
        if index >= 0:
            sampled.append(Sampled(groups[index], Share(site, size, blocks, roles), estimate))
    unreached = (
        dict(stranded) if knows_tensors else {s: max(unseen[s], 0) + stranded[s] for s in live}
    )
    estimated = add_shares(sampled, unreached)
    missed = Counter({site: size for site, size in unreached.items() if site >= 0}) - estimated
    return Walk(
        _heaviest(groups),
        reach.scope is Scope.WHOLE and not is_cut_short,
        is_cut_short,
        is_cut_in_libraries,
        is_sparse=any(group.items > _SPARSE * reach.most_items for group in groups),
        estimated_bytes=estimated.total(),
        live_bytes=live.total(),
        unheld=+unseen if knows_tensors else Counter(),
        missed=missed,
    )


def walk_heap(
    budget: Budget,
    patience: float,
    *,
    tries_quick: bool = False,
    with_sites: bool = True,
    ending: BaseException | None = None,
    inspect: Callable[[Instances], object] = id,
) -> Walk:
    """Walks the whole heap if the budget allows, and else part of it. Raises BusyError.

    With `tries_quick`, a walk from the roots will do if it explains nearly all tensors.
    """
    if budget.walking < SMALLEST:
        raise BusyError("there was too little free memory")
    with tensors_at_rest(patience):
        found, heap_size = take_census(budget)
        hidden = collect_hidden(found, budget, with_sites=with_sites)
    inspect(found)
    listed_tensors = 0 if heap_size is None else len(found.tensors)
    tolls = tolls_of(found.modules)
    for objects in found:
        objects.clear()  # or the walk would take these lists for holders
    stand_ins = without_aliases(ending)
    hidden.detours += stand_ins.detours
    stand_ins.detours.clear()

    knows_tensors = heap_size is not None and hidden.is_complete
    walk = None
    if knows_tensors and (heap_size or 0) + hidden.cost <= budget.walking:
        reach = budget.whole_reach()
        if tries_quick:
            walk = _walk(
                reach._replace(scope=Scope.ALL_ROOTS), hidden, stand_ins, tolls, knows_tensors=True
            )
            walk.is_quick = True
        if not walk or walk.is_cut_anywhere or walk.missed.total() >= _MOST_MISSED_IF_QUICK:
            walk = _walk(reach, hidden, stand_ins, tolls, knows_tensors=True)
    if walk is None or walk.is_cut_short:
        reach = budget.partial_reach(Scope.ALL_ROOTS, listed_tensors)
        walk = _walk(reach, hidden, stand_ins, tolls, knows_tensors=knows_tensors)
    walk.has_listed_all, walk.has_read_all = heap_size is not None, hidden.is_complete
    walk.has_all_graphs = hidden.has_all_graphs
    return walk


def scan_once() -> Scan:
    """Pauses the program for one scan, outside any trace. Its sites stand in for devices."""
    torch_hooks.install_hooks()  # so that backward passes wait
    outcome: list[Scan | Exception] = []

    def scan(_reasons: int) -> None:
        try:
            walk = walk_heap(full_budget(), PATIENCE, with_sites=False)
            groups = without_namespaces(key_filter().apply(walk.groups))
            outcome.append(Scan(groups, is_partial=not walk.is_whole))
        except BusyError as reason:
            outcome.append(TensorblameError(f"the heap could not be scanned: {reason}"))
        except Exception as error:
            outcome.append(error)

    if not core.call_paused(scan):
        raise TensorblameError("the heap cannot be scanned while a backward pass is running")
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    if outcome[0].is_partial:
        say("tensorblame: memory is short, so only part of the heap was scanned")
    return outcome[0]


def adopt_cpu_tensors(budget: Budget) -> bool:
    """Enters the CPU tensors made before recording began, those inside graphs too. Returns whether
    that was all of them. Raises BusyError."""
    with tensors_at_rest(PATIENCE), torch_tensors.plain_dispatch():
        found, heap_size = take_census(budget)
        hidden = collect_hidden(found, budget, with_sites=False)
        tensors = (item for item in hidden.tensors if inherits(torch_tensors.TENSOR, type(item)))
        for tensor in tensors:
            with contextlib.suppress(RuntimeError):  # it stays a block with no site
                for part in torch_tensors.dense_parts(tensor):
                    address = torch_tensors.tensor_address(part)
                    if address and torch_tensors.is_from_cpu_allocator(part):
                        size = torch_tensors.storage_bytes(torch_tensors.storage_of(part))
                        core.adopt(Pool.CPU_TENSORS, 0, address, size)
    return heap_size is not None and hidden.is_complete
