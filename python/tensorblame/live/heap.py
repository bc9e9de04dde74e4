"""Walks of the heap. All but scan_once must be called inside a pause."""

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.live.aliases import without_aliases
from tensorblame.live.hidden import Census, collect_hidden, inherits, take_census
from tensorblame.live.roles import array_type, describe
from tensorblame.live.torch_api import hooks as torch_hooks
from tensorblame.live.torch_api import tensors as torch_tensors
from tensorblame.trace.model import Pool
from tensorblame.trace.scan import NODE_BYTES, Group, Scan, Share

_MOST_GROUPS = 2000


def _heaviest(groups: list[Group]) -> list[Group]:
    """Keeps the heaviest branches. The blocks of the others count towards their kept ancestor."""
    weights = [
        group.block_bytes
        + (group.host_bytes + group.array_bytes + group.autograd_nodes * NODE_BYTES)
        for group in groups
    ]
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


def walk_heap(
    census: Census, *, with_sites: bool, ending: BaseException | None = None
) -> list[Group]:
    hidden = collect_hidden(census, with_sites=with_sites)
    stand_ins = without_aliases(ending)
    hidden.detours += stand_ins.detours
    stand_ins.detours.clear()  # or the walk would take this list for a holder
    array = array_type()
    getters = (vars(array)["nbytes"], vars(array)["base"]) if array else ()
    raw_groups, shares, cuts = core.walk_heap(
        hidden.tensors,
        hidden.nodes,
        hidden.detours,
        hidden.links,
        hidden.blocks,
        stand_ins.ignored,
        stand_ins.namespaces,
        stand_ins.unwound,
        *getters,
    )
    groups = []
    for parent, hop, shared, cycle, *amounts in raw_groups:
        group = Group(parent, describe(hop, stand_ins.roles), *amounts)  # type: ignore[arg-type]
        group.exact = shared[::-1]
        group.cycle = [describe(step) for step in cycle or ()]
        groups.append(group)
    for index, *share in shares:
        groups[index].shares.append(Share(*share))
    for index, freed, trails in cuts:
        groups[index].freed_bytes = freed
        groups[index].other_holders = [[describe(hop) for hop in trail] for trail in trails]
    return _heaviest(groups)


def scan_once() -> Scan:
    """Pauses the program for one scan, outside any trace. Its sites stand in for devices."""
    torch_hooks.install_hooks()  # so that backward passes wait
    outcome: list[Scan | Exception] = []

    def scan(_reasons: int) -> None:
        try:
            outcome.append(Scan(walk_heap(take_census(), with_sites=False)))
        except Exception as error:
            outcome.append(error)

    if not core.call_paused(scan):
        raise TensorblameError("the heap cannot be scanned while a backward pass is running")
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def adopt_cpu_tensors() -> None:
    """Enters the CPU tensors made before recording began, those inside graphs too."""
    found = collect_hidden(take_census(), with_sites=False).tensors
    tensors = [item for item in found if inherits(torch_tensors.TENSOR, type(item))]
    with torch_tensors.plain_dispatch():
        for tensor in tensors:
            address = torch_tensors.tensor_address(tensor)
            if address and torch_tensors.is_from_cpu_allocator(tensor):
                size = torch_tensors.storage_bytes(torch_tensors.storage_of(tensor))
                core.adopt(Pool.CPU_TENSORS, 0, address, size)
