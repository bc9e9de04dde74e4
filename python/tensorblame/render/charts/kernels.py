"""Kernel launches and GPU time, summed by the line that launched them."""

from collections import defaultdict
from dataclasses import dataclass, field

from tensorblame.analysis.devices import demangle
from tensorblame.model.trace import Pool, Space, Trace
from tensorblame.render.charts.labels import Label, Labeller, others

_MOST_LINES, _MOST_KERNELS = 12, 6


@dataclass
class Work:
    launches: int = 0
    time_ns: int = 0
    parts: dict[Label, "Work"] = field(default_factory=lambda: defaultdict(Work))


def _keep_busiest(work: Work, most: int) -> None:
    ranked = sorted(work.parts.items(), key=lambda part: (-part[1].time_ns, -part[1].launches))
    work.parts = dict(ranked[:most])
    if rest := [part for _, part in ranked[most:]]:
        summed = Work(sum(part.launches for part in rest), sum(part.time_ns for part in rest))
        work.parts[others(len(rest))] = summed


def kernels_by_line(trace: Trace, labeller: Labeller, device: str) -> Work | None:
    """The device's work. Its parts are lines, and their parts are kernels."""
    whole, space = Work(), Space(Pool.KERNELS, device)
    for index, site in enumerate(trace.sites):
        if site.space == space:
            line = whole.parts[labeller.line(index)]
            for work in (whole, line, line.parts[Label(demangle(site.kernel))]):
                work.launches += site.calls
                work.time_ns += site.gpu_time_ns
    _keep_busiest(whole, _MOST_LINES)
    for line in whole.parts.values():
        _keep_busiest(line, _MOST_KERNELS)
    return whole if whole.launches else None
