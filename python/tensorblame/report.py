"""The results that the public functions return."""

from collections.abc import Sequence
from dataclasses import replace

from tensorblame.diagnose.rules import diagnose
from tensorblame.model.diagnosis import Diagnosis, Holder
from tensorblame.model.trace import Trace
from tensorblame.render.json_report import render_json
from tensorblame.render.text import render_holders, render_text


class Report(Diagnosis):
    """The diagnosis of one run. str() gives the text report."""

    _traces: Sequence[Trace] = ()

    def to_json(self) -> str:
        return render_json(self)

    def to_html(self, *, source: bool = True) -> str:
        """One page with charts, which needs no network. Write it as UTF-8.

        `source=False` leaves the program's source out.
        """
        from tensorblame.render.html.page import render_html

        report = self if source else self._without_source()
        return render_html(report, report._traces)

    def _without_source(self) -> "Report":
        """Worded again, since a fix may quote the source. A program's report has one trace."""
        if not self._traces:
            return self
        trace = without_source(self._traces[0])
        return report_of(
            replace(diagnose(trace), world_size=self.world_size, ranks=self.ranks), [trace]
        )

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


def report_on(trace: Trace) -> Report:
    return report_of(diagnose(trace), [trace])
