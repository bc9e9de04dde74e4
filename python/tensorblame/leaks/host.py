"""Rule: host memory that grows though tensors do not.

The resident size shows that the process grows, and the scans show in which part. Either alone
misleads: malloc keeps freed memory, and a few scans cannot tell a sawtooth from a slope.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorblame.analysis.growth.by_scan import (
    SCANS_COMPARED,
    borrowed_bytes,
    fastest_growing,
    scan_rate,
    views_in_steps,
)
from tensorblame.analysis.growth.timeline import StepRange
from tensorblame.analysis.growth.trend import Trend, find_trend
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView, growing_holder
from tensorblame.analysis.holders.paths import Key, Path
from tensorblame.analysis.observation import Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Finding
from tensorblame.model.remedies import Remedy
from tensorblame.model.scan import Group
from tensorblame.model.trace import Pool, Space
from tensorblame.units import KIB, MIB

_HEAP_ITSELF = "heap"  # the cause of growth that no object accounts for

_SLOWEST, _SMALLEST, _LARGE = 8 * KIB, MIB, 256 * MIB
# With no holder to point at, warm-up in libraries and in malloc must be left well behind.
_SLOWEST_UNHELD, _SMALLEST_UNHELD = 64 * KIB, 6 * MIB
_SETTLING = 32 * MIB  # the free space that a healthy heap may gain in its first steps


def _resident_trend(run: RunIndex, span: StepRange) -> Trend | None:
    timeline, scans = run.timeline, run.trace.scans
    times = [scan.time_ns for scan in scans]
    resident = []
    for sample in timeline.samples[: span.end]:
        # A scan notes what those before it have added, so the next one speaks for this sample.
        following = min(bisect_right(times, sample.time_ns), len(scans) - 1)
        resident.append(sample.host_bytes - scans[following].host.scan_overhead)
    # Freeing large temporaries makes the resident size swing, so its high-water mark is judged.
    highs = [max(resident[max(index - 3, 0) : index + 1]) for index in range(len(resident))]
    settled = len(highs) // 8
    trend = find_trend(timeline.steps[settled : span.end], highs[settled:])
    return trend and replace(trend, start=trend.start + settled)


def _host_bytes(group: Group | None) -> int:
    if group is None:
        return 0
    # A tensor that borrows an array's memory leaves that array with no Python holder.
    arrays = 0 if group.parent < 0 else group.array_bytes
    return group.host_bytes + arrays + borrowed_bytes(group)


def _growing_holders(views: list[ScanView]) -> list[tuple[HolderPath, float, int]]:
    """Each with its bytes for a step and its bytes in all, fastest first."""
    scans, latest = [view.scan for view in views], views[-1]
    rates: list[tuple[float, Path]] = []
    for path in latest.paths:
        if rate := scan_rate(scans, [_host_bytes(view.groups.get(path.key)) for view in views]):
            rates.append((rate, path))
    by_cause: dict[Key, tuple[HolderPath, float, int]] = {}
    for rate, path in sorted(rates, key=lambda pair: -pair[0]):
        holder = growing_holder(path, latest, views[-2])
        first, rates_so_far, held = by_cause.get(holder.cause, (holder, 0.0, 0))
        by_cause[holder.cause] = (first, rates_so_far + rate, held + _host_bytes(path.leaf))
    return sorted(by_cause.values(), key=lambda entry: -entry[1])


def _sites(holder: HolderPath, view: ScanView) -> Counter[int]:
    sites: Counter[int] = Counter()
    for path in view.paths:
        if path.key[: len(holder.cause)] == holder.cause:
            sites.update({site: count for site, count, _, _ in path.leaf.shares})
    return sites


def _in_holders(
    run: RunIndex, views: list[ScanView], trend: Trend, last_step: int
) -> Iterator[Observation]:
    for holder, rate, held in _growing_holders(views):
        leaf = holder.path.leaf
        if leaf.autograd_nodes:  # graph_growth speaks for these
            continue
        total = round(held + rate * (last_step - views[-1].scan.step))
        if total < _SMALLEST or rate < trend.per_step / 20:
            continue
        in_objects = leaf.host_bytes * 2 > _host_bytes(leaf)
        is_expected = holder.bound or (
            run.trace.ended == "finished" and run.belongs_to_library(holder)
        )
        serious = (rate >= _SLOWEST or total >= _LARGE) and not is_expected
        yield Observation(
            subject="python objects" if in_objects else "numpy arrays",
            severity="problem" if serious else "note",
            device="cpu",
            bytes=total,
            bytes_per_step=rate,
            holder=holder,
        )


def _in_holders_at_end(run: RunIndex, before: ScanView, trend: Trend) -> Iterator[Observation]:
    """What a sample missed, the last scan may show. Two scans are no series, so a holder counts
    only if it has gained about as much as the process."""
    last = run.views[-1]
    if last.scan.step > before.scan.step:
        for seen in _in_holders(run, [before, last], trend, last.scan.step):
            if trend.per_step / 2 < (seen.bytes_per_step or 0) < trend.per_step * 2:
                yield seen


def _in_native_code(rate: float, total: int, *, is_partial: bool) -> Observation:
    return Observation(
        subject="native or unscanned" if is_partial else "native code",
        severity="problem",
        device="cpu",
        bytes=total,
        bytes_per_step=rate,
        kind="host-heap",
        fix=(Remedy("find-native-leak-or-unscanned" if is_partial else "find-native-leak"),),
        cause=_HEAP_ITSELF,
    )


def _in_free_space(
    run: RunIndex, views: list[ScanView], rate: float, total: int
) -> Observation | None:
    """The blocks that stay, however small, are what keeps the freed space from being reused."""

    def kept_blocks(group: Group | None) -> int:
        shares = group.shares if group else []
        return sum(blocks for site, _, blocks, _ in shares if run.device_of(site) == "cpu")

    holder = fastest_growing(views, kept_blocks)
    if holder is None and total < _SETTLING:
        return None
    remedy = Remedy("set-mmap-threshold")
    if holder and not holder.is_anonymous:
        remedy = Remedy("preallocate-results", holder.name)
    return Observation(
        subject="free space",
        # With nothing to split it up, a heap mostly settles after a while.
        severity="problem" if holder or total >= _LARGE else "note",
        device="cpu",
        bytes=total,
        bytes_per_step=rate,
        sites=_sites(holder, views[-1]) if holder else {},
        holder=holder,
        kind="host-heap",
        fix=(remedy,),
        cause=_HEAP_ITSELF,
    )


def _observe(run: RunIndex, span: StepRange) -> Iterator[Observation]:
    views, timeline = views_in_steps(run, span.end), run.timeline
    trend = _resident_trend(run, span) if len(views) == SCANS_COMPARED else None
    if not trend:
        return
    scans, last = [view.scan for view in views], span.end - 1
    heap_rate = scan_rate(scans, [scan.host.malloc_besides_tensors for scan in scans])
    held = list(_in_holders(run, views, trend, timeline.steps[last]))
    if not held and scans[-1].is_sparse and span.end == len(timeline.samples):
        held = list(_in_holders_at_end(run, views[-1], trend))
    yield from held

    tensors = timeline.total(Space(Pool.CPU_TENSORS, "cpu"))
    steps = timeline.steps[last] - timeline.steps[trend.start]
    explained = sum(round(seen.bytes_per_step or 0) for seen in held)
    explained += max(tensors[last] - tensors[trend.start], 0) // steps
    middle = (trend.start + last) // 2
    early, late = (
        timeline.bytes_allocated_per_step(*span) for span in ((trend.start, middle), (middle, last))
    )
    # Larger batches raise the heap's high-water mark, and so the resident size, quite properly.
    if explained > trend.per_step / 3 or late > early * 1.25:
        return
    free_rate = scan_rate(scans, [scan.host.malloc_free or 0 for scan in scans])
    rate = max(heap_rate, free_rate)
    total = min(round(rate * timeline.steps[last]), trend.gained * 2)
    if rate >= max(_SLOWEST_UNHELD, trend.per_step / 3) and total >= _SMALLEST_UNHELD:
        if heap_rate >= free_rate:
            yield _in_native_code(rate, total, is_partial=scans[-1].is_partial)
        elif seen := _in_free_space(run, views, rate, total):
            yield seen


def _allocated_gain(run: RunIndex, start: int) -> int | None:
    """The most that scans saw added besides tensors, since the first one after that sample."""
    later = (scan for scan in run.trace.scans if run.timeline.index_at(scan) >= start)
    amounts = [scan.host.allocated for scan in later if scan.host.allocated is not None]
    return max(amounts) - amounts[0] if amounts[1:] else None


def _unscanned_in(run: RunIndex, span: StepRange) -> int:
    timeline, trend = run.timeline, _resident_trend(run, span)
    if not trend:
        return 0
    tensors = timeline.total(Space(Pool.CPU_TENSORS, "cpu"))
    gain = trend.gained - max(tensors[span.end - 1] - tensors[trend.start], 0)
    scans = [view.scan for view in views_in_steps(run, span.end)]
    if len(scans) < SCANS_COMPARED or timeline.index_at(scans[-1]) <= trend.start:
        return gain if gain >= _SETTLING else 0
    if not (scans[-1].is_sparse or scans[-1].is_cut_short):
        return 0
    allocated = _allocated_gain(run, min(trend.start, timeline.index_at(scans[0])))
    gain, smallest = (
        (gain, _SETTLING) if allocated is None else (min(gain, allocated), _SMALLEST_UNHELD)
    )
    return gain if gain >= smallest else 0


def unscanned_growth(run: RunIndex, findings: Sequence[Finding]) -> int:
    """Bytes by which the process has grown besides tensors, where the scans were too few, too early
    or too small to say whether that is harmless, and no finding accounts for it."""
    spans = run.timeline.main_ranges() if run.trace.scans else ()
    most = max((_unscanned_in(run, span) for span in spans), default=0)
    explained = sum(finding.bytes for finding in findings if finding.kind == "host-heap")
    return most if most > 2 * explained else 0


def host_growth(run: RunIndex) -> Iterator[Observation]:
    for span in run.timeline.main_ranges():
        yield from _observe(run, span)
