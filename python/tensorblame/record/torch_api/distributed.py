"""Where DDP, FSDP and DTensor keep their tensors. It imports none, and runs none of their code."""

from collections.abc import Mapping
from types import MemberDescriptorType
from typing import Any

import torch

DATA_PARALLEL: type = torch.nn.parallel.DistributedDataParallel


def bucketed_parameters(attributes: Mapping[str, Any]) -> list[object]:
    """Of a DistributedDataParallel. Those that require no gradient are among them."""
    parameters = attributes.get("_module_parameters")
    return parameters if type(parameters) is list and "reducer" in attributes else []


def keeps_gradients_in_buckets(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("gradient_as_bucket_view") is True


def local_tensor(tensor: object) -> object | None:
    """This rank's part of a DTensor."""
    slot = vars(type)["__dict__"].__get__(type(tensor)).get("_local_tensor")
    try:
        return slot.__get__(tensor) if type(slot) is MemberDescriptorType else None
    except AttributeError:  # it is being made
        return None


def parameter_shard(tensor: object, attributes: Mapping[str, Any]) -> object | None:
    """This rank's part, if the tensor is a parameter that ranks share between them."""
    if "_full_param_padded" in attributes:  # FSDP1's flat parameter, unless it is not sharded
        return attributes.get("_local_shard")
    return local_tensor(tensor) if attributes.get("_is_param") is True else None
