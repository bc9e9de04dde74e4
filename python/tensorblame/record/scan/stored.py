"""What a model's parameters take on this rank. It needs the tensors at rest."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from tensorblame.record.scan.hidden import attributes_of, bases_of, inherits, type_name
from tensorblame.record.scan.module_tree import Member, children, own_tensors, tree
from tensorblame.record.torch_api import distributed as torch_distributed
from tensorblame.record.torch_api import tensors as torch_tensors


class Stored(NamedTuple):
    device: str
    bytes: int
    is_float32: bool


def _local(tensor: object) -> Any:
    local = torch_distributed.local_tensor(tensor)
    return tensor if local is None else local


def stored(tensor: Any) -> Stored | None:
    """Of a DTensor, this rank's part. None for what has no memory of its own, as a meta tensor."""
    tensor = _local(tensor)
    is_tensor = inherits(torch_tensors.TENSOR, type(tensor))
    if not (is_tensor and torch_tensors.tensor_address(tensor)):
        return None
    index = torch.Tensor.get_device(tensor)
    return Stored(
        "cpu" if index < 0 else f"cuda:{index}",
        torch_tensors.tensor_bytes_in_view(tensor),
        torch.Tensor.is_floating_point(tensor) and torch.Tensor.element_size(tensor) == 4,
    )


def bytes_by_device(sizes: Iterable[Stored | None]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for each in filter(None, sizes):
        totals[each.device] += each.bytes
    return totals


def _has_elements_on_gpu(tensor: Any) -> bool:
    if not inherits(torch_tensors.TENSOR, type(tensor)):
        return False
    return torch.Tensor.get_device(tensor) >= 0 and torch.Tensor.numel(tensor) > 0


class Parameters:
    """Under FSDP they are the shards, whichever layers are gathered at the moment."""

    def __init__(self) -> None:
        self.is_sharded = False  # by FSDP
        self.has_flat = False
        self.is_unknown = False  # if so, the sizes mean nothing
        self._in_flat: dict[int, Stored] = {}

    def stored(self, parameter: object) -> Stored | None:
        own = stored(parameter)
        if own is None and _has_elements_on_gpu(_local(parameter)):  # other tensors hold them
            self.is_unknown = True
        return self._in_flat.get(id(parameter)) or own

    def of_model(self, members: list[Member]) -> dict[int, Any]:
        """By id, as layers may share them. FSDP2 hides the shards of a gathered layer."""
        found: list[object] = []
        wrapped: set[int] = set()
        for module in (member.module for member in members):
            kinds = set(map(type_name, bases_of(type(module))))
            is_flat, is_fsdp2 = torch_distributed.FSDP1 in kinds, torch_distributed.FSDP2 in kinds
            self.is_unknown |= torch_distributed.DEEPSPEED in kinds
            self.is_sharded |= is_fsdp2
            if (is_flat or is_fsdp2) and id(module) not in wrapped:
                wrapped.update(id(member.module) for member in tree(module))
            if is_flat:
                found += self._of_flat_unit(module)
            found += (
                each
                for each in own_tensors(module, torch_tensors.MODULE_PARAMETERS)
                if id(module) not in wrapped or torch_distributed.local_tensor(each) is not None
            )
        return {id(each): each for each in found}

    def _of_flat_unit(self, wrapper: object) -> list[object]:
        if not torch_distributed.is_torchs_fsdp1(attributes_of(wrapper)):
            self.is_unknown |= bool(children(wrapper))  # if not, it is being made
            return []
        unit = torch_distributed.flat_unit(wrapper, attributes_of)
        if not (unit and (shard := stored(unit.shard))):
            return []
        self.has_flat = True
        self.is_sharded |= unit.is_sharded
        self.is_unknown |= unit.has_narrow_gradients
        width = torch.Tensor.element_size(unit.shard)
        for parameter, elements in unit.parameters:
            count = shard.bytes if elements is None else elements * width
            self._in_flat[id(parameter)] = shard._replace(bytes=count)
        return [parameter for parameter, _ in unit.parameters]
