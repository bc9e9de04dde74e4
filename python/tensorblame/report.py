"""The results that the public functions return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tensorblame.diagnose.rules import diagnose
from tensorblame.formats.opening import open_run
from tensorblame.job.members import member_of
from tensorblame.job.merge import merge_trees
from tensorblame.job.reading import read_member
from tensorblame.job.tree import Tree, trees_of
from tensorblame.model.diagnosis import Diagnosis, Holder
from tensorblame.model.trace import Trace
from tensorblame.render.json_report import render_json
from tensorblame.render.text import render_holders, render_text

MOST_CHARTED = 4  # processes


class Report(Diagnosis):
    """The diagnosis of one run. str() gives the text report."""

    _traces: Sequence[Trace] = ()
    _unquoted: "Callable[[], Report] | None" = None  # worded again, as a fix may quote the source

    def to_json(self) -> str:
        return render_json(self)

    def to_html(self, *, source: bool = True) -> str:
        """One page with charts, which needs no network. Write it as UTF-8.

        `source=False` leaves the program's source out.
        """
        from tensorblame.render.html.page import render_html

        report = self if source or not self._unquoted else self._unquoted()
        return render_html(report, report._traces)

    def _repr_html_(self) -> str:
        from tensorblame.render.html.page import render_inline

        return render_inline(self)

    def __str__(self) -> str:
        return render_text(self)


class Holders(list[Holder]):
    """Holders of tensor memory, largest first. Printing gives a table."""

    def __init__(self, holders: list[Holder], cached: dict[str, int]) -> None:
        super().__init__(holders)
        self._cached = cached

    def __repr__(self) -> str:
        return render_holders(self, self._cached)


def without_source(trace: Trace) -> Trace:
    """Its diagnosis is the same, but quotes none of the program."""
    return replace(trace, sources=trace.sources.unquoted())


def report_of(diagnosis: Diagnosis, traces: Sequence[Trace]) -> Report:
    """The traces are those behind the diagnosis, the most telling first."""
    report = Report(**vars(diagnosis))
    report._traces = traces
    return report


def report_on(trace: Trace, path: str | None = None, children: str | None = None) -> Report:
    """Of a recording in this process, with its children, whose traces are in that folder."""
    traces = {path or "": trace}

    def open_child(path: str) -> Trace:
        traces[path] = open_run(path) if trace.sources.may_quote else without_source(open_run(path))
        return traces[path]

    (tree,) = trees_of(
        [member_of(path or "", trace, children)],
        lambda paths, news: {path: read_member(path, open_child, news) for path in paths},
    )
    report = _report_on_tree(tree, traces)

    def unquoted() -> Report:
        bare = {path: without_source(trace) for path, trace in traces.items()}
        members = [replace(one, diagnosis=diagnose(bare[one.path])) for one in tree.members]
        return _report_on_tree(replace(tree, members=members), bare)

    report._unquoted = unquoted
    return report


def _report_on_tree(tree: Tree, traces: Mapping[str, Trace]) -> Report:
    diagnosis, paths = merge_trees([tree], {}, is_alone=True)
    if not tree.root.path:  # then no trace is kept
        diagnosis = replace(
            diagnosis,
            ranks=tuple(replace(row, file=None) for row in diagnosis.ranks),
            processes=tuple(replace(row, file=None) for row in diagnosis.processes),
        )
    return report_of(diagnosis, [traces[path] for path in paths[:MOST_CHARTED]])
