"""The figures of a diagnosis that concern the whole run."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from tensorblame.analysis.lines import file_and_line
from tensorblame.model.diagnosis import Host
from tensorblame.model.trace import Pool, Sample, StepKind, Trace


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


class StepSource(NamedTuple):
    kind: StepKind
    loop: str = ""  # its file and line, if they are known
    steps: int | None = None  # given only where two sources took turns, and each step is known


def _source(trace: Trace, sample: Sample) -> StepSource:
    loop = sample.loop if sample.kind is StepKind.LOOP else None
    frames = list(loop.outwards()) if loop else []
    frame = next((frame for frame in frames if trace.is_users(frame.file)), loop)
    return StepSource(sample.kind, file_and_line(frame) if frame else "")


def step_sources(trace: Trace) -> list[StepSource]:
    """What was counted as a step: the two commonest sources, the commoner first."""
    counts: Counter[StepSource] = Counter()
    before = 0
    for sample in trace.samples:
        source = _source(trace, sample)
        counts[source] += sample.step - before
        before = sample.step
    # Merged samples may span steps of both kinds.
    gaps = (
        b.step - a.step for a, b in pairwise(trace.samples) if (a.kind, a.loop) == (b.kind, b.loop)
    )
    if len(counts) == 2 and max(gaps, default=1) == 1:
        counts[source] += trace.steps - before
        return [source._replace(steps=count) for source, count in counts.most_common()]
    return [source for source, _ in counts.most_common(2)]
