"""Every private PyTorch name, and every difference between its versions.

Importing this module imports torch. The readers here run no user code and change no tensor.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensorblame.errors import TensorblameError
from tensorblame.extension import core

OLDEST_VERSION = (2, 4)

_C: Any = torch._C
_RAW_SAVED = "_raw_saved_"


def version() -> str:
    return str(torch.__version__)


def install_hooks() -> None:
    if tuple(map(int, re.findall(r"\d+", version())[:2])) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise TensorblameError(
            f"PyTorch {version()} is too old: tensorblame needs {oldest} or newer"
        )
    if missing := core.hook_torch(vars(_C._ImperativeEngine).get("run_backward")):
        raise TensorblameError(f"PyTorch {version()} is not supported: cannot hook {missing}")


def count_optimizer_steps() -> Callable[[], None]:
    """Returns the function that ends the counting."""

    # Hidden from Dynamo as Optimizer hides its own methods, which imports it no earlier.
    @torch._disable_dynamo  # type: ignore[attr-defined]
    def after_step(optimizer: object, args: object, kwargs: object) -> None:
        core.optimizer_step(optimizer)

    return register_optimizer_step_post_hook(after_step).remove


# CUDA


def cuda_major() -> int | None:
    return int(torch.version.cuda.split(".")[0]) if torch.version.cuda else None


def cuda_is_initialised() -> bool:
    return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def when_cuda_is_initialised(callback: Callable[[], None]) -> None:
    torch.cuda._lazy_call(callback)  # type: ignore[no-untyped-call]


def cuda_capacities() -> list[int]:
    return [
        torch.cuda.get_device_properties(index).total_memory
        for index in range(_C._cuda_getDeviceCount())
    ]


def cuda_allocated_bytes(device: int) -> int:
    return int(_C._cuda_memoryStats(device)["allocated_bytes"]["all"]["current"])


def cuda_blocks() -> Iterator[tuple[int, int, int]]:
    """The device, address and size of each block that the caching allocator has handed out."""
    if torch.cuda.get_allocator_backend() != "native":
        return
    for segment in torch.cuda.memory_snapshot():
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                yield segment["device"], address, block["size"]
            address += block["size"]


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.cuda.OutOfMemoryError)


# Tensors. The base classes' own descriptors are used, so that no subclass is asked.

TENSOR: type = _C._TensorBase
STORAGE: type = _C.StorageBase
CUSTOM_NODE: type = _C._FunctionBase


@contextlib.contextmanager
def plain_dispatch() -> Iterator[None]:
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch():
        yield


def _getter(name: str) -> Callable[[object], Any]:
    getter: Callable[[object], Any] = vars(TENSOR)[name].__get__
    return getter


_base, _grad, _grad_fn = _getter("_base"), _getter("grad"), _getter("grad_fn")
_requires_grad, _retains_grad = _getter("requires_grad"), _getter("retains_grad")
_is_sparse = _getter("is_sparse")
_HOOK_TABLES = {name: _getter(name) for name in ("_backward_hooks", "_post_accumulate_grad_hooks")}


def tensor_references(tensor: object) -> list[tuple[str, object]]:
    """What a tensor keeps alive from C++. Entries may be None."""
    base = _base(tensor)
    references: list[tuple[str, object]] = [("_base", base)]
    if base is None:
        node = _grad_fn(tensor)
        references.append(("grad_fn", node))
        is_leaf = node is None
    else:
        # Asking a view for its node rebuilds it if it is stale. The base leads to the same graph.
        is_leaf = _requires_grad(tensor) and not _requires_grad(base)
    if is_leaf or _retains_grad(tensor):  # asking any other tensor warns
        references.append(("grad", _grad(tensor)))
    if _requires_grad(tensor):
        references += [(name, table(tensor)) for name, table in _HOOK_TABLES.items()]
    if _is_sparse(tensor):
        references.append(("_values()", _C._TensorBase._values(tensor)))
        references.append(("_indices()", _C._TensorBase._indices(tensor)))
    return references


def tensor_address(tensor: object) -> int:
    """Where its storage begins, or 0. `data_ptr()` would copy a copy-on-write tensor."""
    try:
        return int(_C._data_address(tensor))
    except RuntimeError:  # sparse, fake and wrapper tensors have no storage of their own
        return 0


def tensor_bytes_in_view(tensor: object) -> int:
    return int(_C._TensorBase.numel(tensor) * _C._TensorBase.element_size(tensor))


def storage_of(tensor: object) -> object:
    return _C._TensorBase.untyped_storage(tensor)


def lone_storage_address(storage: object) -> int:
    """Where a storage begins that no tensor uses, or 0. One in use is found through its tensor,
    which is safe for copy-on-write memory too."""
    handle = vars(STORAGE)["_cdata"].__get__(storage)
    if _C._storage_Use_Count(handle) > 1 or storage_device(storage) is None:
        return 0
    return int(_C.StorageBase.data_ptr(storage))


def storage_bytes(storage: object) -> int:
    return int(_C.StorageBase.nbytes(storage))


def storage_device(storage: object) -> int | None:
    """A CUDA index, -1 for the CPU, or None for any other device."""
    device = vars(STORAGE)["device"].__get__(storage)
    return {"cpu": -1, "cuda": device.index}.get(device.type)


def is_from_cpu_allocator(tensor: object) -> bool:
    """Whether its release will be seen. Memory from NumPy or a file cannot be resized."""
    storage = storage_of(tensor)
    if storage_device(storage) != -1 or not _C.StorageBase.resizable(storage):
        return False
    return not (cuda_is_initialised() and _C._TensorBase.is_pinned(tensor))


# Autograd nodes


def can_read_saved_tensors() -> bool:
    """Without `.data`, reading a saved tensor would run its unpack hook: a whole forward pass,
    under checkpointing."""
    return hasattr(_C._autograd.SavedTensor, "data")


def is_node_type(kind: type) -> bool:
    return type.__subclasscheck__(CUSTOM_NODE, kind) or "next_functions" in vars(kind)


@functools.lru_cache(maxsize=4096)
def _node_getters(kind: type) -> list[tuple[str, Callable[[object], Any]]]:
    fields = vars(CUSTOM_NODE if type.__subclasscheck__(CUSTOM_NODE, kind) else kind)
    names = [name for name in ("next_functions", "variable", "_wrapped_node") if name in fields]
    if can_read_saved_tensors():
        names += [name for name in fields if name.startswith(_RAW_SAVED)]
    return [(name, fields[name].__get__) for name in names]


def node_references(node: object) -> list[tuple[str, object]]:
    """What an autograd node keeps alive. Entries may be None."""
    references: list[tuple[str, object]] = []
    for name, getter in _node_getters(type(node)):  # type: ignore[arg-type]
        try:
            value = getter(node)
        except RuntimeError:  # backward has released it
            continue
        if name == "next_functions":
            references += [(name, edge[0]) for edge in value]
        elif name.startswith(_RAW_SAVED):
            for saved in value if type(value) is tuple else (value,):
                references.append((name.removeprefix("_raw"), saved.data))
                references.append(("unpack_hook", saved.unpack_hook))
        else:
            references.append((name, value))
    return references
