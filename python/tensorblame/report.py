"""The results that the public functions return."""

from collections.abc import Sequence

from tensorblame.diagnose.findings import Diagnosis
from tensorblame.diagnose.inventory import Holder
from tensorblame.diagnose.rules import diagnose
from tensorblame.render.json_report import render_json
from tensorblame.render.text import render_holders, render_text
from tensorblame.trace.model import Trace


class Report(Diagnosis):
    """The diagnosis of one run. str() gives the text report."""

    _traces: Sequence[Trace] = ()

    def to_json(self) -> str:
        return render_json(self)

    def to_html(self, *, source: bool = True) -> str:
        """One page with charts, which needs no network. Write it as UTF-8.

        `source=False` leaves the program's source lines out.
        """
        from tensorblame.render.html import render_html

        return render_html(self, self._traces, source=source)

    def _repr_html_(self) -> str:
        from tensorblame.render.html import render_inline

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


def report_of(diagnosis: Diagnosis, traces: Sequence[Trace]) -> Report:
    """The traces are those behind the diagnosis, the most telling first."""
    report = Report(**vars(diagnosis))
    report._traces = traces
    return report


def report_on(trace: Trace) -> Report:
    return report_of(diagnose(trace), [trace])
