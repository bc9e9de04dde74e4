"""Explains an error that has too few figures to name a cause, and says what to run next."""

from collections.abc import Iterator, Set

from tensorblame.explain.advice import (
    answer,
    data_parallel_advice,
    platform_advice,
    recording_advice,
)
from tensorblame.explain.model import Clue, Form, Message
from tensorblame.model.diagnosis import OutOfMemory

_SUMMARIES = {
    Form.DRIVER: (
        "the driver refused memory outside PyTorch's allocator, and gave no figures. The GPU may "
        "be full, or the host may be short of memory."
    ),
    Form.NVML_ASSERT: (
        "PyTorch most likely ran out of GPU memory, and then failed in NVML while writing the "
        "message. This happens on MIG slices, on Jetson and in some containers."
    ),
    Form.WRAPPER: "a replica or worker ran out of memory, but the text stops before its figures.",
    Form.MATH_LIBRARY: (
        "{subject} could not allocate. The GPU may be full, but an earlier fault, such as an index "
        "out of range, gives the same error."
    ),
    Form.NO_ALGORITHM: (
        "cuDNN found no way to run the operation. It may have lacked workspace memory, but an "
        "unsupported shape or a mismatched cuDNN gives the same error."
    ),
    Form.NCCL: "NCCL could not allocate its buffers, and does not say what filled the GPU.",
}
_FIRST_STEPS = {
    Form.WRAPPER: "Explain the whole log: the figures come after `Original Traceback`.",
    Form.MATH_LIBRARY: (
        "Run one batch on the CPU, or with CUDA_LAUNCH_BLOCKING=1. A bad embedding index or class "
        "label then shows as itself, and saving memory will not help."
    ),
    Form.NO_ALGORITHM: (
        "Try a batch of 1. If that fails too, saving memory will not help: check the dtypes, and "
        "LD_LIBRARY_PATH for a second cuDNN."
    ),
    Form.NCCL: (
        "Call torch.cuda.set_device(local_rank) before init_process_group(), or all ranks use GPU "
        "0. NCCL cannot use PyTorch's cache, so run a first collective before filling the GPU."
    ),
}


def _advice(message: Message, clues: Set[Clue]) -> Iterator[str]:
    if Clue.DEVICE_ASSERT in clues:
        yield "The log also has a device-side assertion. Fix that first: it may be the cause."
    if message.form in _FIRST_STEPS:
        yield _FIRST_STEPS[message.form]
    if message.form is Form.DRIVER and Clue.PINNING in clues:
        yield "The traceback is in pin_memory, which takes host memory. Try pin_memory=False."
    yield from data_parallel_advice(message, clues)
    yield "Run nvidia-smi before and during the job, to see whether others fill the GPU."
    yield recording_advice("to record what fills the device", clues)
    if message.form is Form.DRIVER:
        yield from platform_advice(clues)
        yield (
            "If the GPU has room, run `tensorblame doctor` and check the host: pinned memory, "
            "WSL's memory limit and the Windows page file all fail with these words."
        )


def explain_opaque(message: Message, clues: Set[Clue]) -> OutOfMemory:
    summary = _SUMMARIES[message.form].format(subject=message.subject)
    return answer(message, "unknown", summary, (), _advice(message, clues))
