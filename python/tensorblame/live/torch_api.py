"""Every private PyTorch name, and every difference between its versions.

Importing this module imports torch. The readers here run no user code and change no tensor.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensorblame.extension import core
from tensorblame.live.support import torch_release, unsupported

_C: Any = torch._C
_RAW_SAVED = "_raw_saved_"


def install_hooks() -> None:
    if missing := core.hook_torch(vars(_C._ImperativeEngine).get("run_backward")):
        raise unsupported(f"cannot hook {missing}")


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


def cuda_properties() -> list[Any]:
    return [torch.cuda.get_device_properties(index) for index in range(_C._cuda_getDeviceCount())]


def cuda_caches_blocks() -> bool:
    """Only the native caching allocator reports its blocks, and it can be switched off."""
    switched_off = os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0"
    return torch.cuda.get_allocator_backend() == "native" and not switched_off


def cuda_counters(device: int) -> tuple[int, int, int]:
    """Bytes allocated and reserved, and requests refused."""
    stats = _C._cuda_memoryStats(device)
    allocated, reserved = (
        stats[f"{name}_bytes"]["all"]["current"] for name in ("allocated", "reserved")
    )
    return allocated, reserved, stats["num_ooms"]


def cuda_segments() -> list[dict[str, Any]]:
    """As torch.cuda.memory_snapshot() gives them, with an address for each block."""
    snapshot: Callable[[], list[dict[str, Any]]] = torch.cuda.memory_snapshot
    segments = snapshot() if cuda_caches_blocks() else []
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            block["address"] = address
            address += block["size"]
    return segments


def cuda_memory_fraction(device: int) -> float:
    """1 where there is no cap, and where this PyTorch cannot tell."""
    with contextlib.suppress(AttributeError, RuntimeError):
        return float(_C._cuda_getMemoryFraction(device))
    return 1


def cuda_free_bytes(device: int) -> int:
    """Call it only for a device in use, as it would make a context on any other."""
    return int(torch.cuda.mem_get_info(device)[0])


def profiler_is_running() -> bool:
    return bool(torch.autograd.profiler._is_profiler_enabled)


def profiler_needs_subscription() -> bool:
    """Whether torch.profiler loses its CUDA data for good if CUPTI's one subscription is taken."""
    return torch_release() < (2, 16)


def before_profiler_starts(callback: Callable[[], object]) -> Callable[[], None]:
    """Returns the function that undoes it."""
    module: Any = torch.autograd.profiler
    prepare = module._prepare_profiler

    def notifying(*args: object, **kwargs: object) -> object:
        callback()
        return prepare(*args, **kwargs)

    def undo() -> None:
        if module._prepare_profiler is notifying:
            module._prepare_profiler = prepare

    module._prepare_profiler = notifying
    return undo


# Modules

MODULE_CHILDREN, MODULE_PARAMETERS, MODULE_BUFFERS = "_modules", "_parameters", "_buffers"
IS_REPLICA = "_is_replica"
# Lists of parameters that PyTorch's base classes keep up to date themselves.
MANAGED_LISTS = ("_flat_weights", "_module_parameters", "modules_buffers")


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


def is_trainable(tensor: object) -> bool:
    return bool(_requires_grad(tensor))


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


CHECKPOINT_FRAME: type = torch.utils.checkpoint._CheckpointFrame


def checkpoint_references(saved_args: list[object]) -> list[tuple[str, object]]:
    """A checkpoint's inputs, where this PyTorch wraps them in objects that gc cannot see into."""
    saved: list[Any] = [item for item in saved_args if type(item) is _C._autograd.SavedTensor]
    return [("saved_args", item.data) for item in saved]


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
