"""The parts of a diagnosis that are not findings."""

import os
from collections import Counter
from collections.abc import Sequence

from tensorblame.diagnose.findings import Device, Finding, OutOfMemory
from tensorblame.diagnose.trend import FEWEST_RISES
from tensorblame.trace.model import Frame, Pool, Space, StepKind, Trace
from tensorblame.units import counted


def devices(trace: Trace) -> tuple[Device, ...]:
    live: Counter[Space] = Counter()
    calls: Counter[Space] = Counter()
    for site in trace.sites:
        live[site.space] += site.live_bytes
        calls[site.space] += site.calls
    with_cupti = any(space.pool in (Pool.DRIVER, Pool.KERNELS) for space in calls)
    names = {space.device for space in calls} - {"cpu", "cuda"}
    found = []
    for name in sorted(names, key=lambda name: int(name.partition(":")[2])):
        tensors = Space(Pool.CUDA_TENSORS, name)
        found.append(
            Device(
                name,
                trace.peaks.get(tensors, 0),
                live[tensors],
                trace.peaks.get(Space(Pool.DRIVER, name), 0) if with_cupti else None,
                calls[Space(Pool.KERNELS, name)] if with_cupti else None,
            )
        )
    cpu = Space(Pool.CPU_TENSORS, "cpu")
    return (*found, Device("cpu", trace.peaks.get(cpu, 0), live[cpu]))


def _loop_name(trace: Trace, loop: Frame | None) -> str:
    frames = list(loop.outwards()) if loop else []
    frame = next((frame for frame in frames if trace.is_users(frame.file)), loop)
    return f"passes through {os.path.basename(frame.file)}:{frame.line}" if frame else "loop passes"


def step_source(trace: Trace) -> str | None:
    """What was counted as a step, the commonest first."""
    counts: Counter[str] = Counter()
    names = {StepKind.MARK: "marks", StepKind.OPTIMIZER: "optimizer steps"}
    before = 0
    for sample in trace.samples:
        counts[names.get(sample.kind) or _loop_name(trace, sample.loop)] += sample.step - before
        before = sample.step
    return " and ".join(name for name, _ in counts.most_common(2)) or None


def can_judge_growth(trace: Trace) -> bool:
    return len(trace.samples) > FEWEST_RISES


def limits(trace: Trace) -> tuple[str, ...]:
    found = [*trace.damage, *trace.info.limits]
    if not trace.info.torch:
        return (*found,) or ("The program did not import torch, so nothing was recorded.",)
    if not can_judge_growth(trace):
        found.append(
            f"With {counted(trace.steps, 'step')}, a leak cannot be told from warm-up. Run at "
            "least 10, and if they are not counted, mark them with @tensorblame.step."
        )
    return tuple(found)


def out_of_memory(trace: Trace, findings: Sequence[Finding]) -> OutOfMemory | None:
    if not (trace.info.out_of_memory and trace.refusals):
        return None
    device, requested = trace.refusals.last_site.space.device, trace.refusals.last_size
    leaks = [
        finding
        for finding in findings
        if finding.device == device and finding.bytes_per_step and finding.bytes >= requested
    ]
    advice = tuple(finding.fix for finding in leaks)
    return OutOfMemory(device, requested, "leak" if leaks else "unknown", advice)
