"""Describes an object on a path for the diagnosis, without running any of its code."""

import collections
import functools
import queue
import sys
import types
from typing import TYPE_CHECKING, Any

import torch

from tensorblame.live import torch_api
from tensorblame.live.hidden import inherits
from tensorblame.trace.scan import Hop, Via

if TYPE_CHECKING:
    from tensorblame._core import RawHop

_ROLES: list[tuple[type, str]] = [
    (torch_api.TENSOR, "tensor"),
    (torch_api.STORAGE, "tensor"),
    (torch.nn.Module, "module"),
    (torch.optim.Optimizer, "optimizer"),
    (torch.utils.data.Dataset, "dataset"),
    (BaseException, "exception"),
    (types.TracebackType, "exception"),
    (types.MethodType, "function"),
    (types.FunctionType, "function"),
    (type(functools.cache(len)), "cache"),
    (queue.Queue, "queue"),
    (queue.SimpleQueue, "queue"),
    (dict, "container"),
    (list, "container"),
    (tuple, "container"),
    (set, "container"),
    (collections.deque, "container"),
]


def array_type() -> type | None:
    kind: type | None = getattr(sys.modules.get("numpy"), "ndarray", None)
    return kind


def _attributes(item: object) -> dict[str, Any]:
    attributes: dict[str, Any] = object.__getattribute__(item, "__dict__")
    return attributes


def _role(kind: type, item: object) -> str:
    if kind is collections.OrderedDict and "_metadata" in _attributes(item):
        return "state_dict"
    if inherits(torch.nn.Module, kind) and _attributes(item).get("_is_replica") is True:
        return "replica"
    if (array := array_type()) and inherits(array, kind):
        return "array"
    if torch_api.is_node_type(kind):
        return "node"
    return next((role for base, role in _ROLES if inherits(base, kind)), "")


def _bound(kind: type, item: Any) -> int | None:
    bound: object = None
    if inherits(collections.deque, kind):
        bound = vars(collections.deque)["maxlen"].__get__(item)
    elif inherits(queue.Queue, kind):
        bound = _attributes(item).get("maxsize")
    elif kind is type(functools.cache(len)):
        bound = item.cache_info().maxsize
    return bound if type(bound) is int and bound > 0 else None


def describe(raw: "RawHop") -> Hop:
    via, text, kind, item, file = raw
    if kind is None:
        return Hop(Via(via), text, file=file or "")
    name = vars(type)["__name__"].__get__(kind)
    return Hop(Via(via), text, name, _role(kind, item), bound=_bound(kind, item))
