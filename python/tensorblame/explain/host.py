"""Explains a refusal of host memory, and a kill."""

from collections.abc import Iterator, Set

from tensorblame.explain.advice import answer, recording_advice
from tensorblame.explain.model import Clue, Form, Message
from tensorblame.model.diagnosis import OutOfMemory
from tensorblame.units import size

_MORE_THAN_MOST_HOSTS = 256 << 30
_SUMMARIES = {
    Form.HOST_ALLOCATION: "the host refused memory. This is RAM, not the GPU's memory.",
    Form.KERNEL_KILL: "the kernel killed a process because host memory (RAM) ran out.",
    Form.LIMIT_KILL: "a container or job reached its limit on host memory (RAM), and was killed.",
    Form.SLURM_KILL: "the job went over its Slurm limit on host memory (RAM).",
}
_AFTER_A_KILL = (
    "Run `tensorblame run SCRIPT`, and after the kill `tensorblame report TRACE`. The trace "
    "survives it, and shows whether memory grew and what held it."
)


def _details(message: Message) -> Iterator[str]:
    if message.subject:
        yield f"killed: {message.subject}"
    if message.process_use:
        yield f"it held: {size(message.process_use)}"
    if message.limit:
        yield f"limit: {size(message.limit)}"
    if message.share_of_limit:
        yield f"in use: {message.share_of_limit:.0%} of the limit"


def _advice(message: Message, clues: Set[Clue]) -> Iterator[str]:
    more = f"more than {size(message.limit)}" if message.limit else "more"
    if message.requested and message.requested > _MORE_THAN_MOST_HOSTS:
        yield (
            f"Few machines have {size(message.requested)}. Print the shapes at the last line of "
            "your code in the traceback, and look for an unintended broadcast or a wrong size."
        )
        yield "More memory, or freeing other tensors, will not help."
        return
    if message.requested:
        yield (
            f"Compare the {size(message.requested)} with the free RAM. If it is a large part, "
            "load or compute it in chunks. If not, something else had filled the memory."
        )
    if message.form is Form.SLURM_KILL:
        yield (
            "Compare use and limit with `sacct -j JOB -o MaxRSS,ReqMem`, and ask for more with "
            "--mem. If memory grows at each step, that only delays the kill."
        )
    elif message.form is Form.LIMIT_KILL:
        yield f"Give it {more} memory. If memory grows at each step, that only delays the kill."
    elif Clue.WINDOWS in clues:
        yield "Enlarge the page file: Windows refuses memory at its commit limit."
    is_refusal = message.form is Form.HOST_ALLOCATION
    yield recording_advice("to see what holds host memory", clues) if is_refusal else _AFTER_A_KILL
    yield (
        "Lower the DataLoader's num_workers and prefetch_factor: each worker holds batches, and "
        "may come to hold its own copy of the dataset."
    )
    yield "torch.cuda.empty_cache(), CUDA allocator settings and a larger GPU will not help."


def explain_host(message: Message, clues: Set[Clue]) -> OutOfMemory:
    summary = _SUMMARIES[message.form]
    return answer(message, "host-memory", summary, _details(message), _advice(message, clues))


def explain_sigkill(message: Message, clues: Set[Clue]) -> OutOfMemory:
    summary = (
        "a process was killed, and the log does not say by whom. Lack of host memory is the usual "
        "reason, but a time limit or a person looks the same."
    )
    advice = (
        "Ask the kernel with `dmesg -T | tensorblame explain -`, or Slurm with "
        "`sacct -j JOB -o State,MaxRSS,ReqMem`.",
        _AFTER_A_KILL,
        "Saving GPU memory will not help: a full GPU raises an error and kills nothing.",
    )
    return answer(message, "unknown", summary, (), advice)
