"""Autograd nodes and their saved tensors."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

_C: Any = torch._C
_RAW_SAVED = "_raw_saved_"


CUSTOM_NODE: type = _C._FunctionBase


# Unpacking a saved tensor runs its hook, which under checkpointing is a whole forward pass.
_SHOWS_SAVED_DATA = hasattr(_C._autograd.SavedTensor, "data")


def _saved_implementation(saved: object) -> int | None:
    """A pybind11 object begins with a pointer to its value, and that with its TensorImpl."""
    value = ctypes.c_void_p.from_address(id(saved) + object.__basicsize__).value
    return ctypes.c_void_p.from_address(value).value if value else None


@functools.cache
def _undefined_implementation() -> int | None:
    """What a saved tensor holds when it is empty. None if the layout is not the one expected."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = torch.empty(0, device="cpu", requires_grad=True)
        node: Any = (leaf * torch.empty(0, device="cpu")).grad_fn
        square: Any = (leaf * leaf).grad_fn
    if _saved_implementation(square._raw_saved_self) != leaf._cdata:
        return None
    return _saved_implementation(node._raw_saved_self)  # no gradient needs it, so it is not saved


def _saved_references(name: str, saved: Any) -> list[tuple[str, object]]:
    if _SHOWS_SAVED_DATA:
        return [(name, saved.data), ("unpack_hook", saved.unpack_hook)]
    undefined = _undefined_implementation()
    if undefined is None or (address := _saved_implementation(saved)) in (None, undefined):
        return []
    return [(name, _C._wrap_tensor_impl(_new_capsule(address, None, None)))]


_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)

CHECKPOINT_FRAME: type = torch.utils.checkpoint._CheckpointFrame


def checkpoint_references(saved_args: list[object]) -> list[tuple[str, object]]:
    """A checkpoint's inputs, where this PyTorch wraps them in objects that gc cannot see into."""
    saved: list[Any] = [item for item in saved_args if type(item) is _C._autograd.SavedTensor]
    return [("saved_args", item.data) for item in saved]


def is_node_type(kind: type) -> bool:
    return type.__subclasscheck__(CUSTOM_NODE, kind) or "next_functions" in vars(kind)


@functools.lru_cache(maxsize=4096)
def _node_getters(kind: type) -> list[tuple[str, Callable[[object], Any]]]:
    fields = vars(kind)
    names = [name for name in ("next_functions", "variable", "_wrapped_node") if name in fields]
    names += [name for name in fields if name.startswith(_RAW_SAVED)]
    return [(name, fields[name].__get__) for name in names]


def node_references(node: object) -> list[tuple[str, object]]:
    """What an autograd node keeps alive. Entries may be None."""
    references: list[tuple[str, object]] = []
    # The cache must not keep a class of the program's alive, nor the tensors that it holds.
    kind = CUSTOM_NODE if type.__subclasscheck__(CUSTOM_NODE, type(node)) else type(node)
    for name, getter in _node_getters(kind):
        try:
            value = getter(node)
        except RuntimeError:  # backward has released it
            continue
        if name == "next_functions":
            references += [(name, edge[0]) for edge in value]
        elif name.startswith(_RAW_SAVED):
            for saved in value if type(value) is tuple else (value,):
                references += _saved_references(name.removeprefix("_raw"), saved)
        else:
            references.append((name, value))
    return references
