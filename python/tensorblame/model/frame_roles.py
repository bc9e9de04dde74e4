"""Which parts of PyTorch a stack passes through, worked out once for each frame."""

from typing import Literal

from tensorblame.model.trace import NO_PYTHON_STACK, Frame

Role = Literal[
    "backward",
    "replicate",
    "replica",
    "gather",
    "optimizer",
    "optimizer set-up",
    "loading data",
    "building",
    "forward",
    "loading weights",
]

# Part of the file's path, and the function if it matters.
_SIGNS: list[tuple[Role, str, str | None]] = [
    ("backward", "/torch/autograd/", "backward"),
    ("backward", "/autograd/", "grad"),
    ("backward", NO_PYTHON_STACK, None),
    ("replicate", "/torch/nn/parallel/", "replicate"),
    ("replica", "/nn/parallel/parallel_apply", None),
    ("gather", "/torch/nn/parallel/", "gather"),
    ("optimizer", "/torch/optim/", None),
    ("optimizer set-up", "/torch/optim/", "_init_group"),
    ("loading data", "/torch/utils/data/", None),
    ("loading data", "/torch/nn/", "scatter"),
    ("building", "/torch/nn/", "__init__"),
    ("building", "/torch/nn/", "_apply"),
    ("forward", "/torch/nn/", "_call_impl"),
    ("forward", "/torch/nn/functional", None),
    ("loading weights", "/torch/serialization", None),
]


class StackRoles:
    def __init__(self) -> None:
        self._of_stack: dict[Frame | None, frozenset[Role]] = {None: frozenset()}
        self._of_function: dict[tuple[str, str], frozenset[Role]] = {}

    def _own(self, frame: Frame) -> frozenset[Role]:
        key = frame.file, frame.function
        if key not in self._of_function:
            self._of_function[key] = frozenset(
                role
                for role, file_part, function in _SIGNS
                if file_part in frame.file and function in (None, frame.function)
            )
        return self._of_function[key]

    def of(self, stack: Frame | None) -> frozenset[Role]:
        new = []
        while stack and stack not in self._of_stack:
            new.append(stack)
            stack = stack.caller
        roles = self._of_stack[stack]
        for frame in reversed(new):
            own = self._own(frame)
            roles = self._of_stack[frame] = roles if own <= roles else roles | own
        return roles
