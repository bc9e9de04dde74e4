"""Rule: an autograd graph that grows though backward() has freed its tensors.

Its nodes are small, so the process may take long to show it, but it never stops. Scans go on for
as long as nodes multiply, so they alone can tell that it still does.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import isclose

from tensorblame.analysis.growth.by_scan import (
    SCANS_COMPARED,
    fastest_growing,
    scan_rate,
    views_in_steps,
)
from tensorblame.analysis.growth.trend import largest_drop
from tensorblame.analysis.holders.holder_path import HolderPath, reference_level
from tensorblame.analysis.observation import Observation
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.scan import NODE_BYTES, Group, Scan
from tensorblame.model.trace import StepKind
from tensorblame.units import MIB

_EVEN = 0.05
_OLD_STEPS = 3


def _nodes(group: Group | None) -> int:
    return group.autograd_nodes if group else 0


def _item_sites(run: RunIndex, holder: HolderPath) -> list[int]:
    shares = holder.path.groups[reference_level(holder.path)].shares if holder.piles_up else []
    return [share.site for share in shares if share.site in run.timeline.by_site]


def _items_at(run: RunIndex, sites: list[int], sample: int) -> int:
    return sum(run.timeline.by_site[site].blocks_at(sample) for site in sites)


def _keeps_old_steps(
    run: RunIndex, holder: HolderPath, scans: list[Scan], counts: list[int]
) -> bool:
    """The latest step's graphs alone also grow, if steps get longer, as episodes do."""
    timeline, store = run.timeline, run.source.store_into(holder, set())
    if holder.piles_up or (store and store.adds):
        sites = _item_sites(run, holder)
        made_in_a_step = sum(run.trace.sites[s].calls for s in sites) / run.trace.steps
        if _items_at(run, sites, timeline.index_at(scans[-1])) >= _OLD_STEPS * made_in_a_step:
            return True
    spans = pairwise(map(timeline.index_at, scans))
    work_before, work_after = (timeline.bytes_allocated_per_step(*span) for span in spans)
    early, late = scan_rate(scans[:2], counts[:2]), scan_rate(scans[1:], counts[1:])
    return isclose(early, late, rel_tol=_EVEN) and isclose(work_before, work_after, rel_tol=_EVEN)


def _is_never_cleared(run: RunIndex, holder: HolderPath, first: int, last: int) -> bool:
    """Between those samples. An episode collects graphs for one backward(), and then lets go."""
    sites = _item_sites(run, holder)
    items = [_items_at(run, sites, sample) for sample in range(first, last + 1)]
    return largest_drop(items) * 4 <= max(items)


def graph_growth(run: RunIndex) -> Iterator[Observation]:
    timeline = run.timeline
    for span in timeline.main_ranges():
        last = timeline.samples[span.end - 1]
        views = views_in_steps(run, span.end, trained=True)
        # Between the passes of a mere loop, a graph may just be waiting for its backward().
        if last.kind is StepKind.LOOP or len(views) < SCANS_COMPARED:
            continue
        scans = [view.scan for view in views]
        # Validation between epochs adds steps and no nodes, which makes the growth look uneven.
        trained = [replace(scan, step=timeline.training_steps_at(scan)) for scan in scans]
        holder = fastest_growing(views, _nodes) or fastest_growing(views, _nodes, clocked=trained)
        if holder is None or (holder.bound and holder.piles_up):
            continue
        counts = [_nodes(view.groups.get(holder.path.key)) for view in views]
        nodes = (counts[-1] - counts[0]) / (scans[-1].step - scans[0].step)
        in_use = scan_rate(scans, [scan.host.malloc_besides_tensors for scan in scans])
        # Nodes live in C++ and differ in size. Only the heap as a whole can be measured.
        per_node = min(max(in_use / nodes, NODE_BYTES), 4 * NODE_BYTES)
        total = round(holder.path.leaf.autograd_nodes * per_node)
        # Much that is held for an epoch matters, even if the epoch's end clears it.
        until = timeline.index_at(scans[-1]) if total >= MIB else span.end - 1
        since = timeline.index_at(scans[0])
        is_steady = counts[-1] - counts[0] >= trained[-1].step - trained[0].step
        is_kept = is_steady and _is_never_cleared(run, holder, since, until)
        if is_kept and _keeps_old_steps(run, holder, scans, counts):
            yield Observation(
                subject="autograd nodes",
                severity="problem",
                device="cpu",
                bytes=total,
                bytes_per_step=nodes * per_node,
                count=scans[-1].step,
                holder=holder,
            )
