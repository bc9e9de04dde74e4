"""Where DDP, FSDP and DTensor keep their tensors. It imports none, and runs none of their code."""

from collections.abc import Callable, Mapping
from types import MemberDescriptorType
from typing import Any, NamedTuple

import torch

DATA_PARALLEL: type = torch.nn.parallel.DistributedDataParallel
# The names of classes. FSDP2 puts a subclass of its own in place of a module's class.
FSDP1, FSDP2, DEEPSPEED = "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"


class FlatUnit(NamedTuple):
    """The layers that one FSDP1 wrapper keeps in a flat parameter."""

    shard: Any  # this rank's part of it
    is_sharded: bool
    # What an optimizer is given, each with its elements in the shard. None stands for all.
    parameters: list[tuple[object, int | None]]
    has_narrow_gradients: bool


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


def is_torchs_fsdp1(attributes: Mapping[str, Any]) -> bool:
    """Other libraries have a class of the same name."""
    return "_fully_sharded_module_to_handle" in attributes


def flat_unit(
    wrapper: object, attributes_of: Callable[[object], Mapping[str, Any]]
) -> FlatUnit | None:
    """None if other wrappers have all of its parameters."""
    if (handle := attributes_of(wrapper).get("_handle")) is None:
        return None
    settings = attributes_of(handle)
    flat = settings["flat_param"]
    attributes = attributes_of(flat)
    parts = zip(attributes["_params"] or (), attributes["_shard_param_infos"], strict=False)
    originals: list[tuple[object, int | None]] = [
        (parameter, part.numel_in_shard or 0) for parameter, part in parts
    ]
    return FlatUnit(
        attributes.get("_local_shard", flat),  # the first forward pass sets it
        settings["_sharding_strategy"].name != "NO_SHARD",
        originals or [(flat, None)],
        settings["_keep_low_precision_grads"],
    )


def parameter_shard(tensor: object, attributes: Mapping[str, Any]) -> object | None:
    """This rank's part, if the tensor is a parameter that ranks share between them."""
    if "_full_param_padded" in attributes:  # FSDP1's flat parameter, unless it is not sharded
        return attributes.get("_local_shard")
    return local_tensor(tensor) if attributes.get("_is_param") is True else None
