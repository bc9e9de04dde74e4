"""Describes an object on a path for the diagnosis, without running any of its code."""

import collections
import functools
import itertools
import queue
import types
from typing import TYPE_CHECKING, Any

import torch

from tensorblame.model.scan import EdgeKind, Hop, ObjectRole
from tensorblame.record.scan.census import array_type
from tensorblame.record.scan.hidden import attributes_of, inherits, type_name
from tensorblame.record.torch_api import autograd as torch_autograd
from tensorblame.record.torch_api import tensors as torch_tensors

if TYPE_CHECKING:
    from tensorblame._core import RawHop

_ROLES: list[tuple[type, ObjectRole]] = [
    (torch_tensors.TENSOR, "tensor"),
    (torch_tensors.STORAGE, "tensor"),
    (torch.nn.Module, "module"),
    (torch.optim.Optimizer, "optimizer"),
    (torch.utils.data.Dataset, "dataset"),
    (BaseException, "exception"),
    (types.TracebackType, "exception"),
    (types.MethodType, "function"),
    (types.FunctionType, "function"),
    (type(functools.cache(len)), "cache"),
    (itertools.cycle, "repeater"),
    (queue.Queue, "queue"),
    (queue.SimpleQueue, "queue"),
    (dict, "container"),
    (list, "container"),
    (tuple, "container"),
    (set, "container"),
    (collections.deque, "container"),
]


def _role(kind: type, item: object) -> ObjectRole:
    if kind is collections.OrderedDict and "_metadata" in attributes_of(item):
        return "state_dict"
    if (
        inherits(torch.nn.Module, kind)
        and attributes_of(item).get(torch_tensors.IS_REPLICA) is True
    ):
        return "replica"
    if (array := array_type()) and inherits(array, kind):
        return "array"
    if torch_autograd.is_node_type(kind):
        return "node"
    return next((role for base, role in _ROLES if inherits(base, kind)), "")


def _bound(kind: type, item: Any) -> int | None:
    bound: object = None
    if inherits(collections.deque, kind):
        bound = vars(collections.deque)["maxlen"].__get__(item)
    elif inherits(queue.Queue, kind):
        bound = attributes_of(item).get("maxsize")
    elif kind is type(functools.cache(len)):
        bound = item.cache_info().maxsize
    return bound if type(bound) is int and bound > 0 else None


def _title(kind: type, item: Any) -> str:
    """A function or a class goes by its own name, and anything else by that of its type."""
    function = item.__func__ if kind is types.MethodType else item
    if type(function) is types.FunctionType:
        return function.__qualname__.rpartition("<locals>.")[2]
    return type_name(item if inherits(type, kind) else kind)


def _package(kind: type) -> str:
    try:
        module = vars(type)["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return module.partition(".")[0] if type(module) is str and module != "builtins" else ""


def describe(raw: "RawHop", roles_by_id: dict[int, ObjectRole] | None = None) -> Hop:
    via, text, kind, item, file = raw
    if kind is None:
        return Hop(EdgeKind(via), text, file=file or "")
    if via in (EdgeKind.NATIVE, EdgeKind.CYCLE):
        text = text.rpartition("<locals>.")[2]
    role = (roles_by_id or {}).get(id(item)) or _role(kind, item)
    return Hop(
        EdgeKind(via),
        text,
        _title(kind, item),
        role,
        bound=_bound(kind, item),
        package=_package(kind),
    )
