"""Keeps our functions out of torch.compile's way. Unlike its neighbours, it imports no torch."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tensorblame.record.torch_api.import_hook import ImportWatch

F = TypeVar("F", bound=Callable[..., Any])

# Dynamo reads the first as true. Both are stand-ins until torch is imported.
is_tracing: Callable[[], bool] = bool
set_frame_handler: Callable[[object], object] = id

_never_compiled: set[object] = set()
_watch: ImportWatch | None = None


def _apply() -> None:
    global is_tracing, set_frame_handler
    torch: Any = sys.modules.get("torch")
    with contextlib.suppress(AttributeError, TypeError):  # none yet, or an unsupported one
        frames = torch._C._dynamo.eval_frame
        is_tracing, set_frame_handler = torch.compiler.is_dynamo_compiling, frames.set_eval_frame
        for code in (*_never_compiled, is_tracing.__code__):
            if hasattr(frames, "skip_code"):  # before 2.7
                frames.skip_code(code)
            else:
                skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
                frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, default))


def never_compiled(function: F) -> F:
    """Dynamo still traces through it from a compiled caller, and compiles what it calls."""
    global _watch
    _never_compiled.add(function.__code__)
    _watch = _watch or ImportWatch("torch", _apply)
    _apply()
    return function


def called_while_tracing(function: F) -> F:
    """From a compiled caller it is called once, at compile time, and left out of the graph.

    PyTorch 2.4 stores the result among the caller's globals, so it needs an unlikely name.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function
