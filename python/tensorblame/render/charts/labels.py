"""Names for the bytes of a site: line and stack exactly, holder and category by inference."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

from tensorblame.analysis.composition import (
    ACTIVATIONS,
    INPUTS,
    TEMPORARIES,
    WORKSPACES,
    workspace_bytes,
)
from tensorblame.analysis.holders.holder_path import HolderPath, ScanView
from tensorblame.analysis.holders.inventory import shown_level
from tensorblame.analysis.holders.paths import Key
from tensorblame.analysis.lines import file_and_line, fold_layers, model_frame, users_frame
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Finding
from tensorblame.model.trace import Frame
from tensorblame.units import counted
from tensorblame.wording.holders import scope_of

_DEEPEST_STACK = 8
_MOST_HOLDERS = 3  # of one block

Grouping = Literal["holder", "category", "line", "stack"]


class Label(NamedTuple):
    text: str
    detail: str = ""
    tone: Literal["plain", "blamed", "vague", "rest"] = "plain"
    file: str = ""  # these two are set for a line of code
    line: int = 0


Split = list[tuple[Label, int]]

NO_HOLDER = Label("no holder seen", "short-lived, or held inside PyTorch", "vague")
_WORKSPACES = Label("PyTorch's workspaces", "no Python holder, and a steady size")
NO_LINE = Label("unknown line", "allocated before recording, or not from Python", "vague")


def others(count: int) -> Label:
    return Label(counted(count, "other"), tone="rest")


def frame_label(frame: Frame | None) -> Label:
    if frame is None:
        return NO_LINE
    return Label(file_and_line(frame), f"in {frame.function}", file=frame.file, line=frame.line)


def _holders_by_scan(
    views: Sequence[ScanView], blamed: set[str]
) -> list[dict[int, Counter[Label]]]:
    """For each scan and site, the bytes of each holder. A holder has one label in all scans."""
    labels: dict[Key, Label] = {}
    shares = []
    for number, view in reversed(list(enumerate(views))):
        held = (path for path in view.paths if path.leaf.shares)
        for path in sorted(held, key=lambda path: -path.leaf.block_bytes):
            holder = HolderPath(path, shown_level(path))
            if holder.cause not in labels:
                shown = holder.up_to_reference()
                labels[holder.cause] = Label(shown.name(), scope_of(shown))
            if blamed and holder.expression() in blamed:
                labels[holder.cause] = labels[holder.cause]._replace(tone="blamed")
            shares.append((number, holder.cause, path.leaf.shares))

    by_scan: list[dict[int, Counter[Label]]] = [defaultdict(Counter) for _ in views]
    for number, cause, own in shares:
        for share in own:
            by_scan[number][share.site][labels[cause]] += share.bytes
    return by_scan


def _fill(count: int, limits: Sequence[tuple[Label, float]]) -> Split:
    split = []
    for label, limit in limits:
        if taken := int(min(count, limit)):
            split.append((label, taken))
            count -= taken
    return split


class Labeller:
    def __init__(self, run: RunIndex, findings: Sequence[Finding]) -> None:
        self._trace = trace = run.trace
        self._timeline = run.timeline
        self._workspaces = workspace_bytes(trace)
        problems = [finding for finding in findings if finding.severity == "problem"]
        self._blamed_lines = {(at.file, at.line) for f in problems for at in f.allocated_at[:1]}
        self._holders = _holders_by_scan(run.views, {f.holder for f in problems if f.holder})
        self._category_limits = cache(self._find_category_limits)
        self._composer = run.composer
        self._holder_limits = cache(self._find_holder_limits)
        self.line = cache(self._find_line)

    def _find_line(self, site: int) -> Label:
        """The user's line if a problem names it, and otherwise the model's, also in a library."""
        users = frame_label(users_frame(self._trace, self._trace.sites[site]))
        if (users.file, users.line) in self._blamed_lines:
            return users._replace(tone="blamed")
        frame = model_frame(self._trace, self._trace.sites[site])
        return frame_label(frame) if frame else users

    def module(self, site: int) -> list[Label]:
        """Empty if the site is under no module."""
        module = self._trace.sites[site].module
        return [Label(fold_layers(module), "a module")] if module else []

    def stack(self, site: int) -> list[Label]:
        """The innermost frames of the user's code, the outermost first, and then its line."""
        frames = self._trace.sites[site].frames()
        own = [frame for frame in frames if frame.function and self._trace.is_users(frame.file)]
        labels, line = [frame_label(f) for f in reversed(own[:_DEEPEST_STACK])], self.line(site)
        return labels if line._replace(tone="plain") in labels[-1:] else [*labels, line]

    def categories(self, site: int, count: int, *, at_peak: bool = False) -> Split:
        return _fill(count, self._category_limits(site, at_peak=at_peak))

    def unheld(self, site: int, count: int, *, at_peak: bool) -> Split:
        """The categories of bytes with no holder. What is short-lived is the likeliest."""
        limits = [
            e for e in self._category_limits(site, at_peak=at_peak) if e[0].text != WORKSPACES
        ]
        limits.sort(key=lambda entry: entry[0].text not in (ACTIVATIONS, TEMPORARIES, INPUTS))
        return [(label._replace(detail=NO_HOLDER.text), n) for label, n in _fill(count, limits)]

    def holders_seen(self, site: int, count: int, scan: int) -> Split:
        """Only what the scan of that number saw, which may be less than the count."""
        seen = self._holders[scan].get(site, Counter()).most_common()
        return _fill(count, [(_WORKSPACES, self._workspaces.get(site, 0)), *seen])

    def holders(self, site: int, count: int, scan: int) -> Split:
        """Goes by the scan of that number, or else by the nearest one that saw the site."""
        return _fill(count, self._holder_limits(site, scan))

    def scan_nearest(self, time_ns: int, *, at_refusal: bool) -> int:
        """Its number. The scan at exit sees few variables, and one at a refusal sees that step."""
        wanted = ("refusal", "exit") if at_refusal else ("step",)
        scans = self._trace.scans
        distances = [(scan.moment not in wanted, abs(scan.time_ns - time_ns)) for scan in scans]
        return min(range(len(scans)), key=distances.__getitem__, default=0)

    def main_holders(self, site: int, size: int, scan: int) -> tuple[Label, ...]:
        """The largest holder of the site's blocks, and others with room for one of that size."""
        limits = sorted(self._holder_limits(site, scan), key=lambda entry: -entry[1])
        seen = [(label, count) for label, count in limits if count and label is not NO_HOLDER]
        fitting = [label for label, count in seen if count >= size or label is seen[0][0]]
        return tuple(fitting[:_MOST_HOLDERS])

    def _find_category_limits(self, site: int, *, at_peak: bool) -> list[tuple[Label, float]]:
        freed = self._trace.sites[site].freed_by_backward if at_peak else None
        return [(Label(name), limit) for name, limit in self._composer.limits(site, freed) if limit]

    def _find_holder_limits(self, site: int, scan: int) -> list[tuple[Label, float]]:
        """A holder takes no more than was seen in it. One that grows takes all that outlasts a
        step, since scans are rare."""
        own = (_WORKSPACES, self._workspaces.get(site, 0))
        seen = [number for number, holders in enumerate(self._holders) if site in holders]
        if not seen:
            return [own, (NO_HOLDER, float("inf"))]
        nearest = min(seen, key=lambda number: abs(number - scan))
        amounts = self._holders[nearest][site]
        *smaller, (largest, count) = reversed(amounts.most_common())
        if largest.tone == "blamed" or 0 < self._holders[seen[0]][site][largest] < count:
            at_steps = series.bytes if (series := self._timeline.by_site.get(site)) else []
            count = max(count, self._trace.sites[site].live_bytes, *at_steps)
        return [own, *smaller, (largest, count), (NO_HOLDER, float("inf"))]
