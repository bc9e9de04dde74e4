"""The post-mortem: why an out-of-memory error ended the run, and what would help."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tensorblame.analysis.composition import GROW_WITH_BATCH, OPTIMIZER, OTHER, PARAMETERS
from tensorblame.analysis.holders.inventory import inventory
from tensorblame.analysis.lines import file_and_line, places, users_frame
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Cause, Composition, Finding, OutOfMemory
from tensorblame.model.run_info import DeviceUsage, Failure
from tensorblame.model.trace import Refusal, Trace, tensor_space
from tensorblame.oom.failed_device import failed_device
from tensorblame.units import MIB, size

_TELLING_SHARE = 0.1  # of the device; freeing less would only put the failure off a little
_FEWEST_SAMPLES = 8
_LARGE_SHARE = 0.25
_ROUNDING = 20 * MIB  # the allocator asks the driver for up to this much more than the request

Verdict = tuple[Cause, str, list[str]]


@dataclass(frozen=True)
class OomState:
    device: str
    request: int | None  # None if the error did not come from PyTorch's allocator
    usage: DeviceUsage
    live: int
    composition: Composition
    findings: list[Finding]  # the problems on this device
    failure: Failure
    other_devices: dict[str, DeviceUsage]
    is_snapshot: bool  # then usage.total is only what this process had or could get
    knows_other_devices: bool  # to a rank, the GPUs of the other ranks look unused

    @property
    def needed(self) -> int:
        return self.request or 0

    @property
    def cached(self) -> int:
        return max(self.usage.reserved - self.live - self.usage.private_pools, 0)

    @property
    def room(self) -> int:
        """The most that PyTorch could have here."""
        reachable = self.usage.reserved + (self.usage.free or 0)
        return min(reachable, self.usage.cap or reachable)

    @property
    def has_block_map(self) -> bool:
        """False also if the failing operation had let go of much before the map could be read."""
        let_go = self.live - self.usage.allocated
        return self.usage.knows_blocks and let_go < max(self.needed // 2, _ROUNDING)

    def bytes_of(self, *categories: str) -> int:
        return sum(self.composition.categories.get(name, 0) for name in categories)

    def would_make_room(self, count: int) -> bool:
        return count + self.cached + (self.usage.free or 0) >= self.needed and (
            count >= _TELLING_SHARE * self.live
        )


def _drop_holders(findings: Sequence[Finding]) -> list[str]:
    return [
        f"Free {size(finding.bytes)} held by {finding.holder or 'an unknown holder'}. {finding.fix}"
        for finding in findings
    ]


def _leak(state: OomState) -> Verdict | None:
    leaks = [finding for finding in state.findings if finding.bytes_per_step]
    total = sum(finding.bytes for finding in leaks)
    if not leaks or not state.would_make_room(total):
        return None
    rate = sum(finding.bytes_per_step or 0 for finding in leaks)
    advice = [*_drop_holders(leaks), "A smaller batch would only put the failure off."]
    return "leak", f"memory grew {size(rate)} a step, to {size(total)}", advice


def _retained(state: OomState) -> Verdict | None:
    held = [
        finding
        for finding in state.findings
        if finding.bytes_per_step is None and finding.kind != "unregistered-parameter"
    ]
    total = sum(finding.bytes for finding in held)
    if not held or not state.would_make_room(total):
        return None
    return "retained", f"{size(total)} is held that this step does not use", _drop_holders(held)


def _too_big(state: OomState) -> Verdict | None:
    limit = state.usage.total - state.bytes_of(PARAMETERS, OPTIMIZER)
    if state.needed < max(limit, state.usage.total / 2):
        return None
    factor = state.needed / max(state.room - state.live, 1)
    advice = [
        f"Make this one tensor at least {factor:,.1f} times smaller, or compute it in chunks. "
        "Check the shapes at this line: an unintended broadcast is a common cause.",
        f"Freeing other {'tensors' if state.is_snapshot else 'memory'} cannot help.",
    ]
    whose = "this process could get" if state.is_snapshot else "there is"
    summary = f"one tensor alone does not fit the {size(state.usage.total)} that {whose}"
    return "request-too-big", summary, advice


def _address_limit(failure: Failure, request: int | None) -> int | None:
    """If the request would have been met without it. A MemoryError does not give its request."""
    used, limit = failure.address_space or (0, 0)
    if request is None:
        return limit if used > limit * (1 - _LARGE_SHARE) else None
    return limit if request < (failure.host_available or 0) else None


def _host(state: OomState) -> Verdict | None:
    if state.device != "cpu":
        return None
    advice = list(_shrink_batch(state))
    if limit := _address_limit(state.failure, state.request):
        advice.append("Raise `ulimit -v`, which also counts libraries and memory that is unused.")
        return "host-memory", f"this process reached its {size(limit)} of address space", advice
    advice.append("Ask the scheduler for more memory, or use fewer workers.")
    return "host-memory", "the host had no memory left to give", advice


def _capped(state: OomState) -> Verdict | None:
    usage = state.usage
    if not usage.cap or state.live + state.needed <= usage.cap - _ROUNDING:
        return None
    if (usage.free or 0) < state.needed:
        return None
    fraction = (usage.reserved + state.needed) / usage.total
    advice = (
        f"Raise torch.cuda.set_per_process_memory_fraction above {fraction:.2f}, or remove it: "
        f"{size(usage.free or 0)} of the device is free."
    )
    return "fraction-cap", f"this process is capped at {size(usage.cap)}", [advice]


def _free_but_refused(state: OomState) -> Verdict | None:
    free = state.usage.free or 0
    enough = state.needed + _ROUNDING if state.request else _LARGE_SHARE * state.usage.total
    if free < enough or state.usage.cap:
        return None
    if state.is_snapshot or (state.request and not state.usage.knows_cap):
        look = "Look for torch.cuda.set_per_process_memory_fraction, then run `tensorblame doctor`."
        return "unknown", f"it was refused though {size(free)} was free, as under a cap", [look]
    advice = list(state.failure.driver_problems)
    if (available := state.failure.host_available) is not None:
        advice.append(
            f"The host had {size(available)} available. Pinned memory, and under WSL all device "
            "memory, needs host memory too."
        )
    advice.append("Run `tensorblame doctor`. A smaller batch may not help.")
    return "free-but-refused", f"the driver refused though {size(free)} was free", advice


def _held_elsewhere(state: OomState) -> Verdict | None:
    usage = state.usage
    elsewhere = usage.total - usage.reserved - (usage.free or 0)
    if usage.free is None or elsewhere < max(_LARGE_SHARE * usage.total, state.needed - usage.free):
        return None
    others = sorted((usage.other_processes or {}).items(), key=lambda entry: -entry[1])
    advice = [f"End process {pid}, which holds {size(count)} here." for pid, count in others[:3]]
    unlisted = (usage.used_by_others or 0) - sum(count for _, count in others)
    if unlisted >= _TELLING_SHARE * usage.total:
        advice.append(
            f"Processes that cannot be seen from here, as in another container, hold "
            f"{size(unlisted)}. Look for them with nvidia-smi on the host."
        )
    if (usage.outside or 0) >= _TELLING_SHARE * usage.total:
        advice.append(
            f"Other libraries in this process hold {size(usage.outside or 0)}. Release their pools."
        )
    advice = advice or ["Look for other processes with nvidia-smi, on the host if in a container."]
    return "held-elsewhere", f"{size(elsewhere)} is in use outside PyTorch's allocator", advice


def _fragmentation(state: OomState) -> Verdict | None:
    usage = state.usage
    if not state.request or state.cached < max(
        state.needed - (usage.free or 0), _TELLING_SHARE * state.room
    ):
        return None
    regained = usage.free_in_whole_pages
    if usage.expandable:
        advice = "expandable_segments is already on."
    elif not state.has_block_map:
        advice = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which may join them up."
    elif regained + (usage.free or 0) >= state.needed:
        advice = (
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. "
            f"{size(regained)} of the free blocks are whole pages that it could reuse."
        )
    else:
        advice = "expandable_segments will not help: the free blocks hold too few whole pages."
    order = "Allocate what lasts before the temporaries, or copy it into one preallocated tensor."
    largest = f"of at most {size(usage.largest_free_block)}" if state.has_block_map else "too small"
    summary = f"{size(state.cached)} is free inside PyTorch's cache, but in blocks {largest}"
    return "fragmentation", summary, [advice, order] if "Set " in advice else [order, advice]


def _shrink_batch(state: OomState) -> Iterator[str]:
    scaling = state.bytes_of(*GROW_WITH_BATCH)
    spare = state.room - (state.live - scaling)
    if scaling > _TELLING_SHARE * state.live and spare > 0:
        most = min(spare * 100 // max(scaling + state.needed, 1), 99)
        yield (
            f"Shrink the batch: {size(scaling)} grows with it. At most {most}% of it can fit. The "
            f"rest of the step needs room too, so try {max(most // 2, 1)}%. Gradient accumulation "
            "keeps the effective batch size, and checkpointing or autocast also cut activations."
        )


def _capacity(state: OomState) -> Verdict:
    if state.usage.free is None and not state.request:
        return (
            "unknown",
            "the error came from outside PyTorch's allocator",
            ["Watch the device with nvidia-smi while it runs, and run `tensorblame doctor`."],
        )
    advice = list(_shrink_batch(state))
    if not state.request and state.cached >= _TELLING_SHARE * state.usage.total:
        advice.insert(
            0,
            f"Call torch.cuda.empty_cache() before this call: PyTorch caches {size(state.cached)} "
            "that other libraries cannot use.",
        )
    fixed = state.live - state.bytes_of(*GROW_WITH_BATCH)
    if state.is_snapshot:  # there, other tensors may be anything
        fixed -= state.bytes_of(OTHER)
    if fixed > state.live / 2:
        advice.append(
            f"{size(fixed)} does not depend on the batch. Use a smaller model, lower precision or "
            "a lighter optimizer, or shard it with FSDP."
        )
    if state.is_snapshot:
        advice.append(f"If the device has well over {size(state.room)}, see what else is using it.")
    largest = next(iter(state.composition.categories), "tensors")
    return "capacity", f"the step does not fit, and its largest part is {largest}", advice


_CAUSES: list[Callable[[OomState], Verdict | None]] = [
    _too_big,
    _leak,
    _retained,
    _host,
    _capped,
    _free_but_refused,
    _held_elsewhere,
    _fragmentation,
]


def _general_advice(state: OomState, cause: Cause) -> Iterator[str]:
    if state.device == "cpu" or cause in ("unknown", "free-but-refused"):
        return
    for name, usage in state.other_devices.items() if state.knows_other_devices else ():
        free, is_unused = usage.free or 0, usage.allocated < _TELLING_SHARE * usage.total
        if is_unused and free > max(state.room, state.needed) * (1 + _TELLING_SHARE):
            yield f"{name} has more room: {size(free)} is free there."
        elif is_unused and free > (1 - _TELLING_SHARE) * usage.total:
            yield f"{name} is idle, and could take part of the batch or the model."
    if state.request:
        has_garbage = any(finding.kind == "cycle" for finding in state.findings)
        also = "" if has_garbage or state.is_snapshot else " gc.collect() and"
        yield f"Calling{also} torch.cuda.empty_cache() will not help."


def _growing_batches(run: RunIndex) -> Iterator[str]:
    timeline = run.timeline
    last = len(timeline.samples) - 1
    if last >= _FEWEST_SAMPLES and timeline.samples[1].kind is timeline.samples[last].kind:
        quarters = [last * part // 4 for part in range(5)]
        rates = [timeline.bytes_allocated_per_step(*span) for span in pairwise(quarters)]
        if all(0 < before * 1.1 < after for before, after in pairwise(rates)):
            yield (
                f"Limit the size of a batch: the latest steps allocate {rates[-1] / rates[0]:.1f} "
                "times as much as the first ones."
            )


def _details(run: RunIndex, state: OomState, refusal: Refusal | None) -> Iterator[str]:
    trace, usage = run.trace, state.usage
    site = trace.sites[refusal.site] if refusal else None
    if site and (frame := users_frame(trace, site)):
        source = trace.sources.line(frame.file, frame.line) or f"in {frame.function}"
        module = f"  (in {site.module})" if site.module else ""
        yield f"requested at {file_and_line(frame)}  {source}{module}"
    else:
        yield f"the error: {state.failure.message[:200]}"
    parts = [f"{name} {size(count)}" for name, count in state.composition.categories.items()]
    yield f"tensors {size(state.live)} of {size(usage.total)}: {', '.join(parts[:4]) or 'none'}"
    if state.device != "cpu":
        facts = [f"cached {size(state.cached)}"]
        facts += [f"largest block {size(usage.largest_free_block)}"] * state.has_block_map
        facts += [f"free {size(usage.free)}"] if usage.free is not None else []
        if usage.used_by_others:
            facts.append(f"other processes {size(usage.used_by_others)}")
        yield ", ".join(facts)
    if view := run.view_at_failure(refusal):
        holders = [h for h in inventory(view.scan, run.device_of) if h.device == state.device]
        named = [f"{h.holder} {size(h.bytes)}" for h in holders[:3] if h.bytes * 20 > state.live]
        if named:
            yield f"largest holders: {', '.join(named)}"


def _was_there(finding: Finding, composition: Composition) -> bool:
    """Growth that came after the refusal did not cause it."""
    held = sum(at.bytes for at in composition.lines if (at.file, at.line) in places(finding))
    return held * 2 >= finding.bytes


def _state(
    run: RunIndex,
    failure: Failure,
    findings: Sequence[Finding],
    device: str,
    refusal: Refusal | None,
) -> OomState:
    trace, composer = run.trace, run.composer
    composition = composer.at_refusal(device) if refusal else composer.at_peak(device)
    live = sum(composition.categories.values())
    request = refusal.size if refusal else None
    others = dict(trace.info.usage_at_refusal)
    usage = others.pop(device, None) or DeviceUsage(
        trace.info.capacities.get(device, 0), live, live
    )
    if device == "cpu":
        usage.free = failure.host_available
        if failure.address_space and _address_limit(failure, request):
            used, limit = failure.address_space
            # The error may have freed some as it unwound.
            usage.free = min(max(limit - used, 0), request or limit)
            usage.total = min(limit, usage.total)
    elif not refusal:
        live = min(trace.peak_bytes(tensor_space(device)), usage.allocated)
    problems = [f for f in findings if f.device == device and f.severity == "problem"]
    if refusal and trace.goes_on_after(refusal):
        problems = [finding for finding in problems if _was_there(finding, composition)]
    return OomState(
        device,
        request,
        usage,
        live,
        composition,
        problems,
        failure,
        others,
        trace.is_snapshot,
        knows_other_devices=not trace.is_snapshot and trace.info.rank is None,
    )


def out_of_memory(run: RunIndex, findings: Sequence[Finding]) -> OutOfMemory | None:
    failure = run.trace.info.failure
    if failure is None:
        return None
    device, refusal = failed_device(run.trace, failure)
    if device is None:
        return unexplained_failure(run.trace, "no device was seen to run out in this process")
    state = _state(run, failure, findings, device, refusal)
    verdicts = filter(None, (judge(state) for judge in _CAUSES))
    cause, summary, advice = next(verdicts, None) or _capacity(state)
    details = tuple(_details(run, state, refusal))
    if cause in ("capacity", "fragmentation"):
        advice[:0] = _growing_batches(run)
    advice += _general_advice(state, cause)
    return OutOfMemory(state.device, state.request, cause, summary, details, tuple(advice))


def unexplained_failure(trace: Trace, summary: str) -> OutOfMemory | None:
    if trace.info.failure is None:
        return None
    details = (f"the error: {trace.info.failure.message[:200]}",)
    advice = ("Paste the error into `tensorblame explain -`.",)
    return OutOfMemory(None, None, "unknown", summary, details, advice)
