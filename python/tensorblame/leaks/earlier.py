"""Shares out the tensors from before the recording, which have one site whoever holds them.

That site can only fall. So it says nothing of what a holder gains, but what a holder lets go of it
counts against what the holder gains elsewhere.
"""

from collections import Counter

from tensorblame.analysis.holders.paths import Key
from tensorblame.analysis.run_index import RunIndex


class EarlierSite:
    def __init__(self, run: RunIndex, site: int) -> None:
        self._losses: Counter[Key] = Counter()
        views, series = run.views, run.timeline.by_site[site]
        ends = [view for view in views if view.scan.moment == "step"]
        ends = ends[:1] + ends[-1:]
        levels = [series.bytes_at(run.timeline.index_at(view.scan)) for view in ends]
        for view, sign in zip(ends, (1, -1), strict=False):
            for path in view.paths:
                own = sum(share.bytes for share in path.leaf.shares if share.site == site)
                self._losses[path.key] += sign * own
        self._fall = levels[0] - levels[1] if levels else 0

    def share_of(self, cause: Key) -> float:
        """Of the site's fall between the first and the last scan at a step."""
        loss = sum(count for key, count in self._losses.items() if key[: len(cause)] == cause)
        return min(loss / self._fall, 1) if loss > 0 and self._fall > 0 else 0
