"""The sentence for each cause of running out of memory."""

from tensorblame.oom.causes import Basis, Verdict
from tensorblame.units import size

_IN_CACHE = "{size} is free inside PyTorch's cache, but in blocks "
_EITHER = "{size} was free, so either a memory fraction or the driver refused it"
_CROWDED = ". Either the device is that small, or others hold the rest of it"

SUMMARIES: dict[Basis, str] = {
    "over device": "one tensor alone is larger than the {size} that there is room for",
    "over reachable": "one tensor alone is larger than the {size} that this process could get",
    "grew": "memory grew {other_size} a step, to {size}",
    "unused": "{size} is held that this step does not use",
    "address space": "this process reached its {size} of address space",
    "host full": "the host had no memory left to give",
    "capped": "this process is capped at {size}, though the device has {other_size} free",
    "maybe capped": _EITHER,
    "refused or capped": _EITHER,
    "driver refused": "the driver refused though {size} was free",
    "free unknown": "PyTorch holds only {size} of {other_size}, and nothing shows what was free",
    "small blocks": _IN_CACHE + "of at most {other_size}",
    "unmapped blocks": _IN_CACHE + "too small for the request",
    "elsewhere": "{size} is in use outside this process's allocator, which has {other_size}",
    "elsewhere or cached": "{size} is in no tensor of this process. Either others hold it, or "
    "cudaMallocAsync's own cache does",
    "cache starves library": "a library found no room beside the {size} that PyTorch caches",
    "model too large": "the model does not fit while it is built or loaded",
    "no batch fits": "no batch can fit: a step needs {size} at any batch, and there is room for "
    "{other_size}",
    "no optimizer step fits": "no batch can fit: with its temporaries, the optimizer's step needs "
    "{size}, and there is room for {other_size}",
    "joined outputs": "the predictions that the evaluation collects fill the device",
    "larger input": "this step's input is larger than any before it",
    "does not fit": "the step needs at least {size}, and there is room for {other_size}",
    "tensors fill it": "the job's own tensors take {size} of {other_size}, and no more fits",
    "outside allocator": "the error came from outside PyTorch's allocator",
    "over any device": "one tensor alone is larger than any device",
    "figures missing": "the device ran out of memory, but figures that would say why are missing",
    "figures contradict": "the device ran out of memory, but the message's figures do not add up",
    "only a warning": "the allocator warned of a refusal. It then retries, and may have succeeded",
    "rejected early": "PyTorch refused it itself, as it would pass per_process_memory_fraction",
    "no device": "no device was seen to run out in this process",
    "not worked out": "it could not be worked out",
}


def word_cause(verdict: Verdict) -> str:
    sizes = {"size": size(verdict.amount), "other_size": size(verdict.other_amount)}
    return SUMMARIES[verdict.basis].format(**sizes) + _CROWDED * verdict.may_be_crowded
