"""Finds parameters, modules and device tensors that a module keeps in a plain container."""

import collections
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import torch

from tensorblame.extension import core
from tensorblame.model.run_info import UnregisteredTensors
from tensorblame.model.scan import stand_in_device
from tensorblame.record.scan.hidden import (
    attributes_of,
    inherits,
    type_name,
    unrecorded_block,
)
from tensorblame.record.scan.module_tree import MOST_MODULES, Member, own_tensors, tree
from tensorblame.record.torch_api import tensors as torch_tensors
from tensorblame.redact.words import plain_path

_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, set, frozenset, collections.deque)
_MOST_ITEMS = 2000  # of one attribute; a larger container is data, not layers
_LONGEST_SEARCH = 0.05  # seconds; the layers of a model that takes longer are much alike
_BASE_ATTRIBUTES = {
    torch_tensors.MODULE_CHILDREN,
    torch_tensors.MODULE_PARAMETERS,
    torch_tensors.MODULE_BUFFERS,
    *torch_tensors.MANAGED_LISTS,
}


def _items(container: Any, most: int) -> list[object] | None:
    base = next((base for base in _CONTAINERS if inherits(base, type(container))), None)
    if base is None or base.__len__(container) > most:
        return None
    return list(dict.values(container) if base is dict else base.__iter__(container))


def _contents(container: object, most: int = _MOST_ITEMS) -> Iterator[object]:
    """What is not itself a container, at any depth."""
    pending, seen = _items(container, most) or [], {id(container)}
    for _ in range(most):
        if not pending:
            return
        item = pending.pop()
        if id(item) not in seen:
            seen.add(id(item))
            inner = _items(item, most)
            if inner is None:
                yield item
            else:
                pending += inner


def _parameters(module: object) -> list[object]:
    table = torch_tensors.MODULE_PARAMETERS
    return [tensor for member in tree(module) for tensor in own_tensors(member.module, table)]


def _blocks(tensors: list[object]) -> tuple[Counter[int], str]:
    """Bytes by site, with the gradients, and the device of the first."""
    blocks, devices = {}, []
    for tensor in tensors:
        for part in (tensor, dict(torch_tensors.tensor_references(tensor)).get("grad")):
            if part is not None and (address := torch_tensors.tensor_address(part)):
                unrecorded = unrecorded_block(torch_tensors.storage_of(part))
                blocks[address] = core.find_block(address) or unrecorded
                devices.append(stand_in_device(unrecorded[1]) if unrecorded[0] else "cpu")
    sites: Counter[int] = Counter()
    for size, site in blocks.values():
        sites[site] += size
    return +sites, devices[0] if devices else "cpu"


def _is_on_gpu(tensor: object) -> bool:
    if not (inherits(torch_tensors.TENSOR, type(tensor)) and torch_tensors.tensor_address(tensor)):
        return False
    return torch_tensors.storage_device(torch_tensors.storage_of(tensor)) not in (-1, None)


class _Inspector:
    def __init__(self, members: list[Member], optimised: set[int]) -> None:
        self._members, self._optimised = members, optimised
        parameters = _parameters(members[0].module)
        self._registered = {id(tensor) for tensor in parameters}
        self._is_on_gpu = any(map(_is_on_gpu, parameters))
        wrappers = [m for m in members if inherits(torch.nn.DataParallel, type(m.module))]
        self._replicated = {id(inner.module) for m in wrappers for inner in tree(m.module)}

    def unregistered(self, deadline: float) -> Iterator[UnregisteredTensors]:
        for member in self._members:
            if time.thread_time() > deadline:
                return
            # PyTorch's own classes look after what they keep.
            if not vars(type)["__module__"].__get__(type(member.module)).startswith("torch."):
                for name, value in list(attributes_of(member.module).items()):
                    if name not in _BASE_ATTRIBUTES and (found := self._check(member, name, value)):
                        yield found

    def _check(self, member: Member, name: str, value: object) -> UnregisteredTensors | None:
        contents = list(_contents(value))
        # A list is also the usual way to refer to a parent without adopting it.
        modules = [
            item
            for item in contents
            if inherits(torch.nn.Module, type(item))
            and all(inner.module is not member.module for inner in tree(item))
        ]
        tensors = [tensor for module in modules for tensor in _parameters(module)]
        holds: Literal["modules", "parameters", "tensors"] = "modules" if tensors else "parameters"
        tensors += [item for item in contents if inherits(torch.nn.Parameter, type(item))]
        if not tensors:
            holds, tensors = "tensors", list(filter(_is_on_gpu, contents))
        unregistered = [tensor for tensor in tensors if id(tensor) not in self._registered]
        sites, device = _blocks(unregistered or tensors)
        if not sites:
            return None
        return UnregisteredTensors(
            module=type_name(type(member.module)),
            attribute=plain_path(name),
            container=type_name(type(value)),
            holds=holds,
            registered_elsewhere=not unregistered,
            untrained=holds != "tensors"
            and any(
                torch_tensors.is_trainable(t) and id(t) not in self._optimised for t in unregistered
            ),
            replicated=id(member.module) in self._replicated,
            left_behind=bool(unregistered) and device == "cpu" and self._is_on_gpu,
            device=device,
            shares=list(sites.items()),
        )


def find_unregistered(
    trees: list[list[Member]], optimizers: list[object]
) -> list[UnregisteredTensors]:
    """Needs the tensors at rest."""
    optimised = {
        id(item)
        for optimizer in optimizers
        for item in _contents(attributes_of(optimizer).get("param_groups"), 4 * MOST_MODULES)
    }
    # In a tree that was cut off, a registered parameter could pass for an unregistered one.
    whole = trees[:-1] if sum(map(len, trees)) == MOST_MODULES else trees
    with torch_tensors.plain_dispatch():
        inspectors = [_Inspector(members, optimised) for members in whole]
        deadline = time.thread_time() + _LONGEST_SEARCH
        return [found for inspector in inspectors for found in inspector.unregistered(deadline)]
