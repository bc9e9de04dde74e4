"""Measures host memory outside tensors: in Python objects, and in what no object accounts for.

Scans show which part grows, and the resident size shows what happened between and after them.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tensorblame.analysis.observation import Reason, Subject
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks import thresholds as at
from tensorblame.leaks.by_scan import (
    borrowed_bytes,
    by_holder,
    fastest_growing,
    largest_gain,
    measure_to_end,
    saw_little,
)
from tensorblame.leaks.growth import Growth
from tensorblame.leaks.trend import Trend, largest_rise, measure
from tensorblame.model.remedies import Remedy
from tensorblame.model.scan import Group, HostUsage
from tensorblame.model.trace import tensor_space


def _resident(run: RunIndex) -> list[int]:
    """By sample. Freeing large temporaries makes it swing, so each is the most of the last few."""
    scans, sizes = run.trace.scans, []
    times = [scan.time_ns for scan in scans]
    for sample in run.timeline.samples:
        # A scan notes what those before it have added, so the next one speaks for this sample.
        following = min(bisect_right(times, sample.time_ns), len(scans) - 1)
        sizes.append(sample.host_bytes - scans[following].host.scan_overhead)
    return [max(sizes[max(index + 1 - at.SWING, 0) : index + 1]) for index in range(len(sizes))]


def _host_bytes(group: Group) -> int:
    # A tensor that borrows an array's memory leaves that array with no Python holder.
    arrays = 0 if group.parent < 0 else group.array_bytes
    return 0 if group.autograd_nodes else group.host_bytes + arrays + borrowed_bytes(group)


def _subject(group: Group) -> Subject:
    return "python objects" if group.host_bytes * 2 > _host_bytes(group) else "numpy arrays"


def _in_holders(run: RunIndex, resident: list[int]) -> Iterator[Growth]:
    for holder, points in by_holder(run, _host_bytes):
        if not (trend := measure_to_end(run, points, resident)):
            continue
        # Scans reach more or less deep into libraries, which is no growth of the process. That
        # shows in what is allocated, or in the size, which has mapped files too.
        scans = (scan for scan in run.trace.scans if 0 <= run.timeline.index_at(scan) <= trend.top)
        in_use = [scan.host.allocated or 0 for scan in scans]
        shown = max(largest_rise(in_use), resident[trend.top] - min(resident))
        if shown >= trend.gained * at.SHOWS:
            yield Growth.of(run, trend, _subject(holder.path.leaf), holder=holder)


def _work_grows(run: RunIndex, trend: Trend) -> bool:
    early, late = run.timeline.work_by_half(trend.start - 1, trend.top)
    return late > early * at.MORE_WORK


def _in_free_space(run: RunIndex, growth: Growth) -> Growth:
    """The blocks that stay, however small, are what keeps the freed space from being reused."""

    def kept_blocks(group: Group) -> int:
        return sum(share.blocks for share in group.shares if run.device_of(share.site) == "cpu")

    growth = growth.but(subject="free space", fix=(Remedy("set-mmap-threshold"),))
    if holder := fastest_growing(run, kept_blocks):
        sites = {share.site: share.bytes for share in holder.path.leaf.shares}
        fix = () if holder.is_anonymous else (Remedy("preallocate-results", holder.name),)
        return growth.but(holder=holder, sites=sites, fix=fix or growth.seen.fix)
    # Ever larger blocks fit none of the freed ones, until the largest batch has come.
    settles = growth.seen.bytes < at.MOST_FREE_SPACE or _work_grows(run, growth.trend)
    return growth.but(reasons=(Reason("heap-settles"),) * settles)


def _with_holder_of_as_much(run: RunIndex, growth: Growth) -> Growth:
    holder, gain = largest_gain(run, _host_bytes)
    if holder and growth.seen.bytes / at.ABOUT < gain < growth.seen.bytes * at.ABOUT:
        return growth.but(subject=_subject(holder.path.leaf), holder=holder, cause=None)
    return growth


def _in_native_code(run: RunIndex, growth: Growth) -> Growth:
    """A scan sees only the Python side of an image or a figure. If those pile up, they have it."""
    if holder := fastest_growing(run, lambda group: group.members * run.is_foreign(group.hop)):
        return growth.but(subject="native code", holder=holder, cause=None)
    if not saw_little(run):
        return growth.but(subject="native code")
    return _with_holder_of_as_much(run, growth)


def _unexplained(run: RunIndex, trend: Trend, known: Sequence[Growth]) -> Growth | None:
    """What no holder accounts for. Every process grows at first, so a plateau is no news."""
    fewest = min(trend.levels / at.ABOUT, at.FEWEST_SCANS)
    explained = sum(one.trend.gained for one in known if one.trend.levels >= fewest)
    if trend.shape == "plateau" or explained > trend.gained * at.ACCOUNTS:
        return None
    # Larger batches raise the heap's high-water mark and fill kernels' buffers, quite properly.
    peak = run.trace.peak_bytes(tensor_space("cpu"))
    follows = _work_grows(run, trend) and trend.gained < at.HIGH_WATER * peak + at.SETTLING
    growth = Growth.of(run, trend, "unscanned", bytes=trend.gained, kind="host-heap", cause="heap")
    return growth.but(reasons=(Reason("follows-input"),) * follows)


def _is_left_by_temporaries(run: RunIndex, size: Trend) -> bool:
    """Whether the checks saw the heap stay, while the size rose by no more than a step frees."""
    rise, held = run.trace.info.heap_rise, run.timeline.total(tensor_space("cpu"))
    swings = (
        (sample.peaks.get("cpu") or 0) - tensors
        for sample, tensors in zip(run.timeline.samples[1:], held[1:], strict=True)
    )
    is_flat = rise is not None and rise < size.gained * at.ACCOUNTS
    return is_flat and size.gained <= max(swings, default=0)


def _is_left_open(
    run: RunIndex, size: Trend, resident: list[int], hosts: Mapping[int, HostUsage]
) -> bool:
    """Whether the scans say nothing on that rise of the size. If they saw it rise at its pace and
    nothing allocated, it is touching a buffer's pages."""
    saw = sorted(sample for sample in hosts if size.start - 1 <= sample <= size.top)
    if _is_left_by_temporaries(run, size):
        return False
    if not saw:
        return True
    first, last, steps = saw[0], saw[-1], run.timeline.steps
    rise = resident[last] - resident[first]
    if rise <= size.per_step * (steps[last] - steps[first]) * at.ACCOUNTS:
        return True
    allocated = (hosts[last].allocated or 0) - (hosts[first].allocated or 0)
    return len(saw) < at.FEWEST_SCANS and allocated >= rise * at.ACCOUNTS


def _remainders(run: RunIndex, resident: list[int], known: Sequence[Growth]) -> Iterator[Growth]:
    timeline, scans = run.timeline, [s for s in run.trace.scans if s.host.allocated is not None]
    hosts = {timeline.index_at(scan): scan.host for scan in scans if scan.moment == "step"}
    seen = sorted(hosts.keys() - {-1})
    in_use = measure_to_end(run, [(n, hosts[n].allocated or 0) for n in seen], resident)
    whole = measure(timeline, list(enumerate(resident))[int(len(resident) * at.WARM_UP) :])
    # Scans come at new heights, so only the size shows the falls, as when garbage is collected.
    if in_use and whole and whole.falls == "sawtooth":
        is_same = at.ACCOUNTS < whole.gained / max(in_use.gained, 1) < 1 / at.ACCOUNTS
        in_use = replace(in_use, falls=whole.falls, climbs=whole.climbs) if is_same else in_use
    tensors = timeline.total(tensor_space("cpu"))
    # Allocators other than glibc's, which tell no free space, round the size of a tensor up.
    if in_use and hosts[seen[-1]].malloc_free is None:
        first, last = in_use.start, in_use.top
        gain = in_use.per_step * (timeline.steps[last] - timeline.steps[first])
        in_use = in_use if gain > (tensors[last] - tensors[first]) * at.ROUNDING else None
    if in_use and (growth := _unexplained(run, in_use, known)):
        # What the judge will pass over must not account for more that came after the last scan.
        if in_use.shape != "too short" or in_use.gained >= at.SETTLING:
            known = [*known, growth]
        yield _in_native_code(run, growth)
    # The size swings and jumps, so it is only asked whether the process has grown at all.
    if not whole or tensors[whole.top] - tensors[whole.start - 1] > whole.gained * at.ACCOUNTS:
        return
    free = measure_to_end(run, [(n, hosts[n].malloc_free or 0) for n in seen], resident)
    if free and free.per_step > whole.per_step * at.ACCOUNTS and whole.shape != "plateau":
        # The scans may have ended before it did.
        share = min(free.per_step / max(whole.per_step, 1), 1)
        free = replace(free, gained=max(free.gained, round(whole.gained * share)))
        # Tensors that have been freed leave as much, without any of it being split up.
        is_more = free.gained > run.trace.peak_bytes(tensor_space("cpu"))
        if is_more and (growth := _unexplained(run, free, known)):
            yield _in_free_space(run, growth)
    elif _is_left_open(run, whole, resident, hosts) and (growth := _unexplained(run, whole, known)):
        growth = growth.but(reasons=(*growth.seen.reasons, Reason("unscanned")))
        yield _with_holder_of_as_much(run, growth) if whole.gained >= at.SETTLING else growth


def host_growth(run: RunIndex, graphs: Sequence[Growth]) -> Iterator[Growth]:
    if run.trace.scans and run.timeline.samples:
        resident = _resident(run)
        yield from (held := list(_in_holders(run, resident)))
        yield from _remainders(run, resident, [*held, *graphs])
