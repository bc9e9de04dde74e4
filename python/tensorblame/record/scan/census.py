"""Finds the objects that a pause looks at. It runs inside one."""

import sys
from typing import TYPE_CHECKING, NamedTuple

import torch

from tensorblame.extension import core
from tensorblame.record.scan.budget import IN_STEP, PER_READ, SMALLEST, Budget, Reach, Scope
from tensorblame.record.torch_api import autograd as torch_autograd
from tensorblame.record.torch_api import tensors as torch_tensors

if TYPE_CHECKING:
    from tensorblame._core import Walk

_TYPES = (
    torch_tensors.TENSOR,
    torch_tensors.STORAGE,
    torch_autograd.CUSTOM_NODE,
    torch_autograd.CHECKPOINT_FRAME,
    torch.optim.Optimizer,
    torch.nn.Module,
)


class Instances(NamedTuple):
    tensors: list[object]
    storages: list[object]
    custom_nodes: list[object]
    checkpoints: list[object]
    optimizers: list[object]
    modules: list[object]


class Census(NamedTuple):
    instances: Instances
    heap_size: int | None  # None if the heap is too large to list, and these are a sample


def array_type() -> type | None:
    kind: type | None = getattr(sys.modules.get("numpy"), "ndarray", None)
    return kind


def walk_within(reach: Reach) -> "Walk":
    array = array_type()
    return (*reach, vars(array)["nbytes"], vars(array)["base"]) if array else reach


def take_census(budget: Budget) -> Census:
    """List the whole heap's instances if the budget allows, and else those near the roots.

    Listing an object takes a fraction of the time of walking it, so more can be listed.
    """
    most_instances = min(budget.reading, budget.walking // 4) // PER_READ
    if listed := core.list_instances(_TYPES, 2 * budget.walking, most_instances):
        return Census(Instances(*listed[0]), listed[1])
    # Libraries seldom keep tensors, so in a step they are not walked twice.
    scope = Scope.ALL_ROOTS if budget.walking > IN_STEP else Scope.USERS_ROOTS
    return Census(_reached(budget.partial_reach(scope)), None)


def nearest_instances() -> Instances:
    """A quick look at what the running code and the user's own globals refer to."""
    return _reached(Budget(2 * SMALLEST, 0).partial_reach(Scope.USERS_ROOTS))


def _reached(reach: Reach) -> Instances:
    return Instances(*core.reach_instances(_TYPES, walk_within(reach)))
