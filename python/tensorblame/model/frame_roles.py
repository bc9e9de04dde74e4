"""The one table of what PyTorch's frames mean."""

import functools
from typing import Literal

FrameRole = Literal[
    "pytorch",
    "plumbing",
    "autograd",
    "backward",
    "backward engine",
    "replicate",
    "replica",
    "scatter",
    "gather",
    "making buckets",
    "sharding",
    "unsharding",
    "reducing shards",
    "collective",
    "optimizer",
    "optimizer set-up",
    "closure",
    "data loader",
    "parallel call",
    "parallel worker",
    "graph call",
    "recomputation",
    "module entry",
    "module move",
    "module call",
    "forward method",
    "functional",
    "constructor",
    "building a module",
    "wrapping",
    "lazy set-up",
    "set-up",
    "load function",
    "unpickling",
]

# In a snapshot, the marker of what a thread with no Python frames did, as autograd's threads are.
NO_PYTHON_STACK = "<no Python stack>"

# A role, part of the file's path, and the functions if they matter.
_TABLE: list[tuple[FrameRole, str, tuple[str, ...]]] = [
    ("pytorch", "/torch/", ()),
    ("plumbing", "/torchinductor_", ()),
    ("plumbing", "<eval_with_key>", ()),
    *(("plumbing", f"/{name}.py", ()) for name in ("threading", "copy", "contextlib", "runpy")),
    ("autograd", "/torch/autograd/", ()),
    ("backward", "/torch/autograd/", ("backward",)),
    ("backward", "/autograd/", ("grad",)),
    ("backward", NO_PYTHON_STACK, ()),
    ("backward engine", "/torch/autograd/", ("_engine_run_backward",)),
    ("replicate", "/torch/nn/parallel/", ("replicate",)),
    ("replica", "/nn/parallel/parallel_apply", ()),
    ("scatter", "/torch/nn/", ("scatter",)),
    ("gather", "/torch/nn/parallel/", ("gather",)),
    # These call DDP's reducer, so the role means something only in a stack's innermost frame.
    (
        "making buckets",
        "/nn/parallel/distributed.py",
        ("_ddp_init_helper", "_pre_forward", "main_hook"),
    ),
    ("making buckets", "/overrides/distributed.py", ("prepare_for_backward",)),  # Lightning's
    ("sharding", "/fsdp/_flat_param.py", ("shard",)),
    ("sharding", "/_fsdp_param.py", ("_init_sharded_param", "reset_sharded_param")),
    ("unsharding", "/fsdp/_flat_param.py", ("unshard", "pre_unshard")),
    ("unsharding", "/fsdp/_flat_param.py", ("init_flat_param_attributes",)),
    ("unsharding", "/_fsdp_param_group.py", ("unshard", "wait_for_unshard", "reshard")),
    ("reducing shards", "/fsdp/_runtime_utils.py", ("_reduce_grad",)),
    ("reducing shards", "/_fsdp_collectives.py", ("foreach_reduce",)),
    ("collective", "/torch/distributed/distributed_c10d.py", ()),
    ("collective", "/torch/distributed/utils.py", ("_sync_params_and_buffers",)),
    ("optimizer", "/torch/optim/", ()),
    ("optimizer set-up", "/torch/optim/", ("_init_group",)),
    ("closure", "", ("closure", "_wrap_closure")),
    ("data loader", "/torch/utils/data/", ()),
    ("parallel call", "/nn/parallel/data_parallel.py", ("forward", "data_parallel")),
    ("parallel worker", "/nn/parallel/parallel_apply.py", ("_worker",)),
    ("graph call", "/torch/fx/graph_module.py", ("__call__",)),
    ("recomputation", "/torch/utils/checkpoint.py", ("recompute_fn", "backward")),
    # The recorder takes the first argument of these two for an nn.Module.
    ("module entry", "/nn/modules/module.py", ("_wrapped_call_impl",)),
    ("module move", "/nn/modules/module.py", ("to", "cuda")),
    ("module call", "", ("_call_impl",)),
    ("forward method", "", ("forward",)),
    ("functional", "/torch/nn/functional", ()),
    ("constructor", "", ("__init__",)),
    ("building a module", "/torch/nn/", ("__init__", "_apply")),
    ("set-up", "", ("__init__", "_apply", "deepcopy", "load", "load_state_dict")),
    ("set-up", "", ("from_pretrained",)),
    ("wrapping", "/fully_sharded_data_parallel.py", ("__init__",)),
    ("wrapping", "/torch/distributed/", ("fully_shard",)),
    ("lazy set-up", "/distributed/fsdp/", ("_lazy_init",)),
    ("load function", "", ("load", "load_file")),
    ("unpickling", "/torch/serialization", ()),
]

_RECORDED = (
    "module entry",
    "module move",
    "graph call",
    "parallel call",
    "parallel worker",
    "lazy set-up",
)
# The frames that the recorder looks out for: a role, part of the file's path, and one function.
LANDMARKS: list[tuple[str, str, str]] = [
    (role, file_part, function)
    for role, file_part, functions in _TABLE
    if role in _RECORDED
    for function in functions
]


@functools.lru_cache(maxsize=1 << 14)
def roles_of(file: str, function: str = "") -> frozenset[FrameRole]:
    return frozenset(
        role
        for role, file_part, functions in _TABLE
        if file_part in file and (not functions or function in functions)
    )
