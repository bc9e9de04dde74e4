"""Explains an error from PyTorch's GPU allocator."""

import math
from collections.abc import Iterator, Set

from tensorblame.explain.advice import (
    SMALLER_STEP,
    answer,
    data_parallel_advice,
    device_monitor,
    platform_advice,
    recording_advice,
)
from tensorblame.explain.budget import Budget, budget_of
from tensorblame.explain.model import Clue, Form, Message
from tensorblame.model.diagnosis import OutOfMemory
from tensorblame.units import MIB, size

_MORE_THAN_ANY_DEVICE = 1 << 40
_MOST_PROCESSES = 4
_FIND_THE_CAP = "Search the program and its libraries for set_per_process_memory_fraction."
_EMPTY_CACHE_IS_USELESS = (
    "torch.cuda.empty_cache() will not help: PyTorch frees its cache before it fails."
)


def _given_figures(message: Message) -> Iterator[str]:
    figures = {
        "total": message.total,
        "free": message.free,
        "in tensors": message.allocated,
        "reserved but unallocated": message.unallocated,
        "allowed": message.limit,
    }
    if given := [f"{size(count)} {name}" for name, count in figures.items() if count is not None]:
        yield ", ".join(given)


def _details(budget: Budget) -> Iterator[str]:
    message = budget.message
    yield f"device: {size(budget.total)}, of which {size(budget.free)} free"
    pools = message.private_pools
    idle = f", of which {size(pools)} idle in private pools" if pools else ""
    yield f"tensors: {size(budget.allocated)}{idle}"
    if message.unallocated is not None:
        yield f"reserved but unallocated: {size(budget.unallocated)}"
    if budget.reserved > budget.total:
        yield "that is more than the device has: some is in host memory, or is not mapped"
    else:
        yield f"context, libraries and other processes: {size(budget.outside)}"
    for pid, use in sorted(message.processes, key=lambda process: -process[1])[:_MOST_PROCESSES]:
        yield f"process {pid}: {size(use)}{' (probably this one)' * (pid == budget.own_pid)}"
    if message.limit is not None:
        verdict = "" if budget.limit_in_the_way is not None else " (not what refused it)"
        yield f"allowed: {size(message.limit)}{verdict}"


def _defragment_advice(budget: Budget, clues: Set[Clue]) -> str:
    message = budget.message
    prefix = {"HIP": "PYTORCH_HIP", "XPU": "PYTORCH"}.get(message.backend, "PYTORCH_CUDA")
    gain = f"win back up to {size(budget.unallocated)}"
    if Clue.EXPANDABLE_SEGMENTS in clues:
        return f"expandable_segments is on already. Keep tensor shapes constant to {gain}."
    if message.is_before_2_1 or Clue.WINDOWS in clues:
        return (
            f"Set {prefix}_ALLOC_CONF=max_split_size_mb:128 (PyTorch 1.10 on), which keeps large "
            f"blocks whole, to {gain}. expandable_segments:True needs Linux and PyTorch 2.1."
        )
    return f"Set {prefix}_ALLOC_CONF=expandable_segments:True to {gain}."


def _other_users_advice(budget: Budget) -> Iterator[str]:
    message, others = budget.message, budget.other_processes
    monitor = device_monitor(message)
    in_libraries = (message.process_use or 0) - budget.reserved
    in_others = sum(use for _, use in others)
    if in_libraries > max(budget.usual_overhead, in_others):
        yield (
            f"This process holds {size(in_libraries)} outside PyTorch's allocator. Look for "
            "another library on the GPU: TensorFlow and JAX take most of it at the start unless "
            "TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false is set."
        )
    elif others:
        pid, use = others[0]
        rest = f", of {size(in_others)} in {len(others)} other processes" if others[1:] else ""
        yield (
            f"Process {pid} holds {size(use)}{rest}. See whose it is with {monitor}; end it if it "
            "is a stale job or notebook of yours."
        )
    else:
        yield (
            f"Run {monitor} while the job runs to see who holds the {size(budget.outside)}: "
            "another job, a stale notebook, or a library in this process such as TensorFlow or JAX."
        )


def _fraction_advice(budget: Budget) -> Iterator[str]:
    if (limit := budget.limit_in_the_way) is not None:
        yield f"Raise the memory fraction too: its {size(limit)} would refuse the request next."


def _capacity(budget: Budget, clues: Set[Clue]) -> Iterator[str]:
    packing_is_enough = budget.room_if_packed >= budget.requested
    worth_packing = packing_is_enough and budget.unallocated >= budget.total * 0.02
    missing = budget.requested - budget.room_if_packed
    if missing > 0:
        share = missing / (budget.allocated + budget.requested)
        batch = f", so the batch must shrink by {int(share * 100)}% or more" * (share >= 0.05)
        need = f"Free at least {size(missing)}{batch}; the rest of the step may need more"
    else:
        need = f"Free {size(budget.requested)} or more, as the device is all but full"
    yield f"{need}. To do so, {SMALLER_STEP}."
    if (budget.message.private_pools or 0) >= max(budget.shortfall, budget.total * 0.02):
        yield (
            f"Capture fewer CUDA graphs, or let them share a pool: the idle "
            f"{size(budget.message.private_pools or 0)} in their pools serves nothing else."
        )
    if worth_packing:
        yield f"{_defragment_advice(budget, clues)} That may just suffice."
    if budget.has_much_elsewhere:
        yield f"The {size(budget.outside)} held elsewhere would not make room on its own."
    yield from data_parallel_advice(budget.message, clues)
    yield from _fraction_advice(budget)
    yield recording_advice(
        "if earlier steps passed: it shows a leak or a stale model, and its holder", clues
    )
    if not worth_packing and budget.message.unallocated is not None:
        yield (
            f"expandable_segments and max_split_size_mb will not help{' for long' * (missing <= 0)}"
            f": at best they win back {size(budget.unallocated)}."
        )
    yield _EMPTY_CACHE_IS_USELESS


def _fragmentation(budget: Budget, clues: Set[Clue]) -> Iterator[str]:
    yield _defragment_advice(budget, clues)
    yield (
        "If that is not enough, small live tensors are pinning the gaps. Pad inputs to a few fixed "
        "shapes, run the largest batch first, and create long-lived tensors before the loop."
    )
    if budget.has_much_elsewhere:
        yield from _other_users_advice(budget)
    yield from _fraction_advice(budget)
    yield recording_advice("to see which tensors stay alive", clues)
    yield _EMPTY_CACHE_IS_USELESS


def _held_elsewhere(budget: Budget, clues: Set[Clue]) -> Iterator[str]:
    yield from _other_users_advice(budget)
    yield (
        "Or choose an idle GPU with CUDA_VISIBLE_DEVICES. If you chose one already, or each rank "
        "should have its own, look for a bare .cuda() or a torch.load() without map_location."
    )
    if budget.has_much_unallocated:
        yield _defragment_advice(budget, clues)
    if budget.message.form is Form.ASYNC_ALLOCATOR:
        yield (
            "If no one else is there, turn backend:cudaMallocAsync off (ComfyUI: "
            "--disable-cuda-malloc). Its own cache is not in the message, and counts as outside."
        )
    yield from _fraction_advice(budget)
    yield "empty_cache() and gc.collect() will not help: they cannot free what others hold."


def _fraction_cap(budget: Budget, clues: Set[Clue]) -> Iterator[str]:
    needed = (budget.reserved + max(budget.requested, 20 * MIB)) / budget.total
    yield (
        f"Remove the cap, or raise it to at least {min(math.ceil(needed * 100) / 100, 1):.2f}. It "
        "comes from set_per_process_memory_fraction(), perhaps in a library, or from "
        "per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF."
    )
    if budget.unallocated >= max(budget.requested, budget.reserved / 10):
        yield _defragment_advice(budget, clues)
    yield f"If the cap must stay, {SMALLER_STEP}."
    yield f"Stopping other jobs will not help: {size(budget.free)} is free already."


def _free_but_refused(budget: Budget, clues: Set[Clue]) -> Iterator[str]:
    yield from list(platform_advice(clues)) or [
        "Check the host's memory: the page file on Windows, memory= in .wslconfig under WSL, "
        "`ulimit -v` on Linux. The driver needs host memory and address space as well."
    ]
    yield (
        f"Watch {device_monitor(budget.message)} while the job runs. A job that shares the GPU may "
        "have let go just after the refusal, and MPS or a virtual GPU may set a quota."
    )
    message = budget.message
    is_modern = message.form is Form.ALLOCATOR and not message.is_before_2_1
    if is_modern and message.limit is None and not message.may_hide_limit:
        yield f"Some versions of PyTorch do not print a memory fraction. {_FIND_THE_CAP}"
    yield "Run `tensorblame doctor` on that machine to check the driver and the limits."
    yield (
        "empty_cache() will not help, and a smaller batch may only hide it: "
        f"{size(budget.free)} was free."
    )


def _from_budget(budget: Budget, clues: Set[Clue]) -> OutOfMemory:
    message, cause = budget.message, budget.cause()
    request, free = size(budget.requested), size(budget.free)
    if cause == "free-but-refused" and message.may_hide_limit and Clue.WINDOWS not in clues:
        summary = (
            f"{free} was free, so either a memory fraction or the driver refused {request}. "
            "This message does not show whether a fraction was set."
        )
        advice = [
            _FIND_THE_CAP,
            recording_advice("to record the failure", clues),
            *_free_but_refused(budget, clues),
        ]
        return answer(message, "unknown", summary, _details(budget), advice)
    summary, advise = {
        "capacity": (
            f"the job's own tensors take {size(budget.allocated)} of {size(budget.total)}, and "
            f"{request} more does not fit.",
            _capacity,
        ),
        "fragmentation": (
            f"PyTorch has {size(budget.unallocated)} reserved but unallocated, in pieces that "
            f"cannot serve {request}.",
            _fragmentation,
        ),
        "held-elsewhere": (
            f"{size(budget.outside)} of the device is held outside this process's PyTorch "
            f"allocator, which has {size(budget.reserved)}.",
            _held_elsewhere,
        ),
        "fraction-cap": (
            f"a memory fraction caps this process at {size(message.limit or 0)}, though the "
            f"device has {free} free.",
            _fraction_cap,
        ),
        "free-but-refused": (
            f"the driver refused {request} with {free} free. The message does not say why.",
            _free_but_refused,
        ),
    }[cause]
    return answer(message, cause, summary, _details(budget), advise(budget, clues))


def too_big(message: Message, requested: int | None, room: int | None) -> OutOfMemory:
    """`room` is the most that the device could ever give."""
    amount = size(requested) if requested else "more than an exabyte"
    whole = f"the whole device can give ({size(room)})" if room else "any device has"
    advice = [
        "Print the shapes at the last line of your code in the traceback. Look for an unintended "
        "broadcast such as (N, 1) with (N,), an N x N attention or distance matrix, or a size "
        "computed from a wrong value."
    ]
    if requested and room:
        left = max(room - (message.allocated or 0), 0) or room
        advice.append(
            f"If the shape is meant, compute it in chunks or with a smaller batch: it must become "
            f"at least {math.floor(requested / left * 10) / 10:,.1f} times smaller. For attention, "
            "scaled_dot_product_attention can do without the matrix."
        )
    advice.append("Freeing memory, empty_cache() and allocator settings will not help.")
    summary = f"one request for {amount} is more than {whole}."
    return answer(message, "request-too-big", summary, _given_figures(message), advice)


def _without_budget(message: Message, clues: Set[Clue]) -> OutOfMemory:
    requested, total, allocated = message.requested, message.total, message.allocated
    figures = list(_given_figures(message))
    advice = [
        recording_advice("to record what fills the device", clues),
        f"Watch {device_monitor(message)} while the job runs, to see whether others share the GPU.",
        *data_parallel_advice(message, clues),
    ]
    is_believable = (message.free or 0) < (requested or 0)
    if requested and total and allocated and allocated + requested > total and is_believable:
        summary = f"the job's own tensors and the request exceed the device's {size(total)}."
        need = f"Free at least {size(allocated + requested - total)}: {SMALLER_STEP}."
        return answer(
            message, "capacity", summary, figures, [need, advice[0], _EMPTY_CACHE_IS_USELESS]
        )
    if message.form is Form.ALLOCATOR_WARNING:
        summary = "the allocator warned of a refusal. It then retries, and may have succeeded."
    elif None not in (requested, total, message.free, allocated, message.unallocated):
        summary = "the device ran out of memory, but the message's figures do not add up."
    else:
        summary = "the device ran out of memory, but the figures that would say why are missing."
        advice.append(
            "If the message was longer, explain all of it. Some versions of PyTorch cut it short "
            "themselves, at the number of device 0."
        )
    return answer(message, "unknown", summary, figures, advice)


def explain_allocator(message: Message, clues: Set[Clue]) -> OutOfMemory:
    if message.form is Form.OVER_AN_EXABYTE:
        return too_big(message, None, None)
    budget = budget_of(message)
    room = budget.most_room if budget else message.total
    if message.requested and message.requested > (room or _MORE_THAN_ANY_DEVICE):
        return too_big(message, message.requested, room)
    return _from_budget(budget, clues) if budget else _without_budget(message, clues)


def explain_early_rejection(message: Message, clues: Set[Clue]) -> OutOfMemory:
    summary = "PyTorch refused the request itself, as it would pass per_process_memory_fraction."
    advice = (
        "Raise per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF, or set "
        "throw_on_cudamalloc_oom:False there so that PyTorch frees its cache and retries.",
        f"If the fraction is 1 already, the device is full: {SMALLER_STEP}.",
        recording_advice("to record what fills the device", clues),
    )
    # The fraction is 1 unless set, and is then no cap.
    return answer(message, "unknown", summary, (), advice)
