"""The results that the public functions return."""

from tensorblame.diagnose.findings import Diagnosis
from tensorblame.diagnose.inventory import Holder
from tensorblame.diagnose.rules import diagnose
from tensorblame.render.json_report import render_json
from tensorblame.render.text import render_holders, render_text
from tensorblame.trace.model import Trace


class Report(Diagnosis):
    """The diagnosis of one run. str() gives the text report."""

    def to_json(self) -> str:
        return render_json(self)

    def __str__(self) -> str:
        return render_text(self)


class Holders(list[Holder]):
    """Holders of tensor memory, largest first. Printing gives a table."""

    def __init__(self, holders: list[Holder], cached: dict[str, int]) -> None:
        super().__init__(holders)
        self._cached = cached

    def __repr__(self) -> str:
        return render_holders(self, self._cached)


def report_on(trace: Trace) -> Report:
    return Report(**vars(diagnose(trace)))
