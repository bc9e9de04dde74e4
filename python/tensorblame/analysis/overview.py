"""The figures of a diagnosis that concern the whole run."""

from collections import Counter
from itertools import pairwise

from tensorblame.analysis.lines import file_and_line
from tensorblame.model.diagnosis import Host
from tensorblame.model.trace import Frame, Pool, StepKind, Trace


def host(trace: Trace) -> Host | None:
    scans = [scan for scan in trace.scans if scan.moment != "exit"] or trace.scans
    if not scans or "cpu" not in trace.info.capacities:
        return None
    scan = scans[-1]
    later = [sample.host_bytes for sample in trace.samples[-1:] if sample.time_ns > scan.time_ns]
    pinned = sum(site.live_bytes for site in trace.sites if site.space.pool is Pool.PINNED)
    return Host(
        limit=trace.info.capacities["cpu"],
        resident=later[0] if later else scan.host.resident + scan.host.scan_overhead,
        tensors=scan.host.cpu_tensors,
        pinned=None if trace.info.misses_driver_events else pinned,
        numpy_arrays=sum(group.array_bytes for group in scan.groups),
        python_objects=sum(group.host_bytes for group in scan.groups),
        autograd_nodes=sum(group.autograd_nodes for group in scan.groups),
        malloc_free=scan.host.malloc_free and max(scan.host.malloc_free, 0),
        workers=sum(scan.host.workers.values()),
        others=scan.host.others(trace.info.capacities["cpu"]),
    )


def _loop_name(trace: Trace, loop: Frame | None) -> str:
    frames = list(loop.outwards()) if loop else []
    frame = next((frame for frame in frames if trace.is_users(frame.file)), loop)
    return f"passes through {file_and_line(frame)}" if frame else "loop passes"


def step_source(trace: Trace) -> str | None:
    """What was counted as a step, the commonest first."""
    counts: Counter[str] = Counter()
    names = {StepKind.MARK: "marks", StepKind.OPTIMIZER: "optimizer steps"}
    before = 0
    for sample in trace.samples:
        name = names.get(sample.kind) or _loop_name(trace, sample.loop)
        counts[name] += sample.step - before
        before = sample.step
    # Merged samples may span steps of both kinds.
    gaps = (
        b.step - a.step for a, b in pairwise(trace.samples) if (a.kind, a.loop) == (b.kind, b.loop)
    )
    if len(counts) == 2 and max(gaps, default=1) == 1:
        counts[name] += trace.steps - before
        return " and ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return " and ".join(name for name, _ in counts.most_common(2)) or None
