"""Finds a loop that filled the device with its earlier passes, too fast for a trend to show."""

from collections import Counter
from collections.abc import Iterator

from tensorblame.analysis.holders.holder_path import growing_holder
from tensorblame.analysis.holders.paths import Path
from tensorblame.analysis.lines import is_inside_module, users_frame
from tensorblame.analysis.observation import Observation, Reason
from tensorblame.analysis.run_index import RunIndex
from tensorblame.leaks.thresholds import FEWEST_PASSES, FILLS_DEVICE, SIZES
from tensorblame.model.scan import EdgeKind
from tensorblame.model.trace import Site


def _passes(run: RunIndex, path: Path, failed: Site) -> int:
    """How many passes of the failing loop the path holds. Within one pass some site has a single
    block, if only the input's, so the smallest count is taken."""
    trace, root = run.trace, path.hops[0]
    sites = [trace.sites[share.site] for share in path.leaf.shares if share.site >= 0]
    is_outside_model = root.via in (EdgeKind.GLOBALS, EdgeKind.NATIVE) or (
        root.via is EdgeKind.FRAME
        and trace.is_users(root.file)
        and not is_inside_module(failed, root.file, root.text)
    )
    line = users_frame(trace, failed)
    in_same_loop = line is not None and any(
        (frame.file, frame.function) == (line.file, line.function)
        for site in sites
        for frame in site.frames()
    )
    # The blocks of DataParallel's replicas have no module, so its layers all look alike.
    in_replicas = any("replica" in site.roles for site in sites)
    runs_model = any(site.module for site in sites) and not in_replicas
    if not (is_outside_model and in_same_loop and runs_model):
        return 0
    return min(share.blocks for share in path.leaf.shares)


def piled_up(run: RunIndex) -> Iterator[Observation]:
    trace = run.trace
    for device, refusal in trace.refusals.items() if trace.info.failure else ():
        view, failed = run.view_at_failure(refusal), trace.sites[refusal.site]
        if view is None or "backward engine" in failed.roles:
            continue
        live = sum(site.bytes_at_refusal for site in trace.sites if site.space == failed.space)
        for path in view.paths:
            sites: Counter[int] = Counter()
            for share in path.leaf.shares:
                sites[share.site] += share.bytes * (run.device_of(share.site) == device)
            total, is_models = sites.total(), any(share.roles for share in path.leaf.shares)
            is_state = is_models or path.first_level("optimizer") is not None
            is_state |= any("unsharding" in trace.sites[at].roles for at in +sites if at >= 0)
            if is_state or total < max(FILLS_DEVICE * live, SIZES["tensors"].smallest):
                continue
            if (passes := _passes(run, path, failed)) >= FEWEST_PASSES:
                yield Observation(
                    subject="earlier passes",
                    severity="problem",
                    device=device,
                    bytes=total,
                    bytes_per_step=total / passes,
                    count=passes,
                    sites=+sites,
                    holder=growing_holder(path, view, None),
                    reasons=(Reason("filled-device"),),
                    outcome="leak",
                    goes_on=True,
                )
