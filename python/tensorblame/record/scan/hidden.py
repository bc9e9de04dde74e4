"""Lists what gc cannot see: the blocks behind tensors, and references that C++ holds."""

import contextlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorblame.extension import core
from tensorblame.model.scan import GRADIENT, PARAMETER, SHARD, stand_in_site
from tensorblame.record.scan.budget import PER_READ, Budget
from tensorblame.record.scan.census import Instances
from tensorblame.record.torch_api import autograd as torch_autograd
from tensorblame.record.torch_api import distributed as torch_distributed
from tensorblame.record.torch_api import tensors as torch_tensors

# Unlike issubclass and isinstance, this asks no metaclass and no object.
inherits = type.__subclasscheck__


@dataclass
class Hidden:
    """The inputs of the heap walk. They are flat, so that it can tell them from the program's."""

    tensors: list[object] = field(default_factory=list)
    nodes: list[object] = field(default_factory=list)
    detours: list[object] = field(default_factory=list)
    links: list[object] = field(default_factory=list)
    blocks: list[object] = field(default_factory=list)
    cost: int = 0  # of reading them
    is_complete: bool = True
    has_all_graphs: bool = True


def attributes_of(item: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(item, "__dict__")
    return attributes


def type_name(kind: type) -> str:
    return str(vars(type)["__name__"].__get__(kind))


def bases_of(kind: type) -> tuple[type, ...]:
    """The class itself comes first."""
    bases: tuple[type, ...] = vars(type)["__mro__"].__get__(kind)
    return bases


_BATCH = 512  # few enough to stay in the cache, and to cost little if one of them refuses


def _types_of(items: list[object]) -> Iterable[type]:
    """Each once. A set would ask their metaclasses for a hash."""
    types = list(map(type, items))
    return dict(zip(map(id, types), types, strict=True)).values()


def _may_lead_to_graph(item: object) -> bool:
    kind = type(item)
    if inherits(torch_tensors.TENSOR, kind):
        return not inherits(torch.nn.Parameter, kind) and torch_tensors.is_trainable(item)
    return not inherits(torch_tensors.STORAGE, kind)


class _Collector:
    def __init__(self, with_sites: bool) -> None:
        self._with_sites = with_sites
        self.hidden = Hidden()
        # What may lead to a graph is read first, so that many views or weights do not hide one.
        self.in_graphs: deque[object] = deque()
        self.others: deque[object] = deque()
        self._seen: set[int] = set()  # safe, as `hidden` keeps all of them alive
        # By the address of a storage at which no recorded block begins, its places in the blocks.
        self._unrecorded: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, item: object) -> None:
        if id(item) not in self._seen:
            self._seen.add(id(item))
            (self.in_graphs if _may_lead_to_graph(item) else self.others).append(item)

    def read(self, budget: Budget) -> None:
        """Graphs get half the budget, however much the plain tensors have taken."""
        hidden = self.hidden
        for_graphs = max(budget.reading, hidden.cost + budget.reading // 2)
        while (self.in_graphs and hidden.cost < for_graphs) or (
            self.others and hidden.cost < budget.reading
        ):
            hidden.cost += budget.per_linked
            try:
                self.expand((self.in_graphs or self.others).popleft())
            except RuntimeError:  # an exotic tensor refused a getter; its memory stays unexplained
                continue

    def add_tensors(self, tensors: list[object]) -> None:
        """Most are plain, and those are dealt with all at once."""
        if self._with_sites and not any(
            inherits(torch.nn.Parameter, kind) for kind in _types_of(tensors)
        ):
            with contextlib.suppress(RuntimeError):
                plain, others = torch_tensors.split_off_plain(tensors)
                amounts = torch_tensors.addresses_and_bytes_in_view(plain)
                self.hidden.tensors += plain
                self.hidden.cost += len(plain) * PER_READ
                tensors = others + core.list_blocks(plain, *amounts, self.hidden.blocks)
        for tensor in tensors:
            self.add(tensor)

    def expand(self, item: object) -> None:
        kind = type(item)
        if inherits(torch_tensors.TENSOR, kind):
            self.hidden.tensors.append(item)
            self._add_block(item, PARAMETER if inherits(torch.nn.Parameter, kind) else 0)
            self._link(item, torch_tensors.tensor_references(item))
            if kind is not torch.Tensor and inherits(torch.Tensor, kind):
                shard = torch_distributed.parameter_shard(item, attributes_of(item))
                self._add_inner(shard, PARAMETER | SHARD)
        elif inherits(torch_tensors.STORAGE, kind):
            self.hidden.tensors.append(item)
            self._add_storage(item)
        elif inherits(torch.optim.Optimizer, kind):
            # A parameter should be shown under its model, though its optimizer is often nearer.
            attributes = attributes_of(item)
            self.hidden.detours += [attributes.get(name, ()) for name in ("param_groups", "state")]
        elif kind is torch_autograd.CHECKPOINT_FRAME:
            saved_args = attributes_of(item).get("saved_args", [])
            self._link(item, torch_autograd.checkpoint_references(saved_args))
        elif torch_autograd.is_node_type(kind):
            self.hidden.nodes.append(item)
            self._link(item, torch_autograd.node_references(item))

    def _link(self, source: object, references: list[tuple[str, object]]) -> None:
        for name, target in references:
            if target is not None:
                self.hidden.links += (source, name, target)
                self.add(target)
                if name == "grad":
                    self._add_block(target, GRADIENT)
                    self._add_inner(torch_distributed.local_tensor(target), GRADIENT)

    def _add_inner(self, tensor: object, role: int) -> None:
        """Gives a tensor the role of the one that wraps it."""
        if inherits(torch_tensors.TENSOR, type(tensor)):
            self.add(tensor)
            self._add_block(tensor, role)

    def _add_block(self, tensor: object, role: int) -> None:
        if opaque := torch_tensors.opaque_memory(tensor):
            address, size = opaque
            block = self._recorded(address) or (size, stand_in_site(-1))
            self._enter(tensor, address, size, role, block)
            return
        in_view = 0  # the walk takes a tensor's last entry for all of them
        for part in torch_tensors.dense_parts(tensor):
            if address := torch_tensors.tensor_address(part):
                block = self._recorded(address) or unrecorded_block(torch_tensors.storage_of(part))
                in_view += torch_tensors.tensor_bytes_in_view(part)
                self._enter(tensor, address, in_view, role, block)

    def _add_storage(self, storage: object) -> None:
        if address := torch_tensors.lone_storage_address(storage):
            block = self._recorded(address) or unrecorded_block(storage)
            self._enter(storage, address, block[0], 0, block)

    def _enter(
        self, owner: object, address: int, in_view: int, role: int, block: tuple[int, int]
    ) -> None:
        if self._with_sites and block[0] and block[1] < 0:
            self._unrecorded[address].append(len(self.hidden.blocks))
        self.hidden.blocks += (owner, address, in_view, role, *block)

    def _recorded(self, address: int) -> tuple[int, int] | None:
        return core.find_block(address) if self._with_sites else None

    def find_enclosing_blocks(self) -> None:
        """Gives each storage that was cut from a recorded block, as from a mapped file, that block.
        They share all of it between them, so a tensor that shows its whole storage is no view."""
        blocks: list[Any] = self.hidden.blocks
        enclosed = core.find_enclosing_blocks(sorted(self._unrecorded))
        cut_out: Counter[int] = Counter()
        for address, start, _, _ in enclosed:
            cut_out[start] += blocks[self._unrecorded[address][0] + 4]
        for address, start, size, site in enclosed:
            for place in self._unrecorded[address]:
                in_view, role = blocks[place + 2 : place + 4]
                in_view = max(in_view, in_view * size // cut_out[start])
                blocks[place + 1 : place + 6] = start, in_view, role, size, site


def unrecorded_block(storage: object) -> tuple[int, int]:
    """The size and stand-in site of a block, for when the recording does not know it."""
    device = torch_tensors.storage_device(storage)
    return (
        (0, 0) if device is None else (torch_tensors.storage_bytes(storage), stand_in_site(device))
    )


def collect_hidden(found: Instances, budget: Budget, *, with_sites: bool) -> Hidden:
    """Needs the tensors at rest. What lies deepest in a graph is left out past the budget."""
    collector = _Collector(with_sites)
    hidden = collector.hidden
    tensors = found.tensors[: budget.reading // PER_READ]
    with torch_tensors.plain_dispatch():
        for item in (*found.optimizers, *found.checkpoints, *found.custom_nodes):
            collector.add(item)
        for start in range(0, len(tensors), _BATCH):
            collector.add_tensors(tensors[start : start + _BATCH])
        for item in found.storages:
            collector.add(item)
        collector.read(budget)
    collector.find_enclosing_blocks()
    hidden.has_all_graphs = not collector.in_graphs
    is_left = collector.in_graphs or collector.others or len(tensors) < len(found.tensors)
    hidden.is_complete = not is_left
    return hidden
