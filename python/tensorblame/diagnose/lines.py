"""From sites to the lines that a user should look at."""

from collections import Counter
from collections.abc import Mapping

from tensorblame.diagnose.findings import Allocation
from tensorblame.trace.model import Frame, Site, Trace

_MOST_LINES = 8


def users_frame(trace: Trace, site: Site) -> Frame | None:
    """The innermost frame in the user's code, or failing that the innermost of all."""
    frames = [frame for frame in site.frames() if frame.function]
    return next((frame for frame in frames if trace.is_users(frame.file)), next(iter(frames), None))


def allocations(trace: Trace, bytes_by_site: Mapping[int, int]) -> tuple[Allocation, ...]:
    totals: Counter[tuple[str, int, str]] = Counter()
    for site, count in bytes_by_site.items():
        if site >= 0 and (frame := users_frame(trace, trace.sites[site])):
            totals[frame.file, frame.line, frame.function] += count
    return tuple(
        Allocation(file, line, function, trace.sources.line(file, line), count)
        for (file, line, function), count in totals.most_common(_MOST_LINES)
    )


def runs_in_module(site: Site) -> bool:
    return any(frame.function == "_call_impl" for frame in site.frames())
