"""Makes sure that no other thread changes a tensor while a scan reads it."""

import contextlib
import dis
import sys
import time
from collections.abc import Iterator
from types import FrameType

from tensorblame.errors import TensorblameError
from tensorblame.extension import core

# PyTorch's methods that can block for good, and that replace no tensor's storage or graph.
_WAITING = {
    *("wait", "wait_all", "synchronize", "_cuda_synchronize", "item"),
    *("get", "multi_get", "barrier", "monitored_barrier", "join", "to_here", "local_value"),
}
_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


class BusyError(TensorblameError):
    """The tensors cannot be read now. It is no fault, and a later scan may succeed."""


def _called_attribute(frame: FrameType) -> str | None:
    """`wait` for a frame that is inside `work.wait(timeout)`. None where that is not plain."""
    instructions = list(dis.get_instructions(frame.f_code))
    index = sum(instruction.offset <= frame.f_lasti for instruction in instructions) - 1
    index += instructions[index].opname == "PRECALL"
    if not instructions[index].opname.startswith("CALL"):
        return None
    # Backwards over the arguments, to the callable and the slot beside it.
    effect = 0
    while index > 0 and not instructions[index].is_jump_target:
        instruction, earlier = instructions[index], instructions[index - 1]
        effect += dis.stack_effect(instruction.opcode, instruction.arg)
        if effect >= -1 and earlier.opname not in ("PRECALL", "KW_NAMES", "PUSH_NULL"):
            return str(earlier.argval) if earlier.opname in _LOADS_ATTRIBUTE else None
        index -= 1
    return None


def _is_any_thread_busy() -> bool:
    """A thread with no frames, such as autograd's, only waits for work."""
    return any(
        core.is_in_operation(thread) and _called_attribute(frame) not in _WAITING
        for thread, frame in sys._current_frames().items()
    )


@contextlib.contextmanager
def tensors_at_rest(patience: float) -> Iterator[None]:
    """Inside a pause, waits so many seconds for the operations under way, or raises BusyError.
    The block must take no lock, since the threads that the pause holds wait for it to end."""
    deadline = time.monotonic() + patience
    while _is_any_thread_busy():
        if time.monotonic() > deadline:
            raise BusyError("another thread was inside a PyTorch operation")
        time.sleep(0.002)
    if not core.read_tensors(True):
        raise BusyError("the program's threads could not be held for long enough")
    try:
        yield
    finally:
        core.read_tensors(False)
