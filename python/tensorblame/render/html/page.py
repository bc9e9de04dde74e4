"""The report as one offline page, and as a fragment for notebooks."""

import base64
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import resources
from typing import TYPE_CHECKING

from tensorblame.errors import printable
from tensorblame.model.diagnosis import Diagnosis, Finding
from tensorblame.model.trace import Trace
from tensorblame.redact.messages import describe_fault
from tensorblame.render import phrases as wording
from tensorblame.render.charts.excerpts import excerpts
from tensorblame.render.charts.panels import Panel, panels
from tensorblame.render.charts.timeline import thinned
from tensorblame.render.html import chart_data as html_data
from tensorblame.render.html.timeline_data import timeline_data
from tensorblame.render.peak import largest_parts
from tensorblame.render.post_mortem import facts, headline
from tensorblame.units import counted, size
from tensorblame.wording.ranks import rank_names

if TYPE_CHECKING:
    import jinja2

_SIGNATURE = b'<!doctype html>\n<html lang="en" data-generator="tensorblame">'
_LARGEST_PAGE = 9_500_000
_MOST_BLOCKS = (200_000, 40_000, 0)  # in all its timelines: the first with which the page fits
_SCRIPTS = ("charts.js", "stacker.js", "timeline.js", "start.js")


def is_html_report(beginning: bytes) -> bool:
    return beginning.startswith(_SIGNATURE)


def asset(name: str) -> str:
    return (resources.files("tensorblame.render.html") / "assets" / name).read_text(
        encoding="utf-8"
    )


def _duration(nanoseconds: int) -> str:
    unit, scale = next((u for u in (("s", 1e9), ("ms", 1e6)) if nanoseconds >= u[1]), ("µs", 1e3))
    return f"{nanoseconds / scale:,.1f} {unit}"


@functools.cache
def templates() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        size=size,
        counted=counted,
        duration=_duration,
        thousands="{:,}".format,
        main_allocations=wording.main_allocations,
        partly_timed=wording.partly_timed,
        spares_other_ranks=wording.spares_other_ranks,
        can_have_holder=wording.can_have_holder,
        whose=wording.whose,
        census=wording.census,
        has_several_owners=wording.has_several_owners,
        tag=wording.tag_of,
        forecast=wording.forecast,
        verdict_without_problem=wording.verdict_without_problem,
        headline=headline,
        facts=facts,
        largest_parts=largest_parts,
        rank_names=rank_names,
        basename=os.path.basename,
        shortened=html_data.shortened,
        steps_data=html_data.steps_data,
        icicle_data=html_data.icicle_data,
        blocks_data=html_data.blocks_data,
        timeline_data=timeline_data,
    )
    environment.globals["anchor"] = html_data.anchor
    return environment


def _scripts() -> dict[str, str]:
    """By their hashes, which are all that the page's security policy lets run."""
    from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    return {
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(): script
        for script in (get_plotlyjs(), *map(asset, _SCRIPTS))
    }


def _lines_of(findings: Iterable[Finding]) -> Iterator[tuple[str, int]]:
    for finding in findings:
        for line in filter(None, (finding.stored_at, *wording.main_allocations(finding))):
            yield line.file, line.line


def _places(diagnosis: Diagnosis, shown: list[Panel]) -> Iterator[tuple[str, int]]:
    yield from _lines_of(diagnosis.findings)
    for panel in shown:
        yield from ((label.file, label.line) for label in panel.labels())


def _chart(diagnosis: Diagnosis, traces: Sequence[Trace]) -> tuple[list[Panel], list[str]]:
    """The panels, and notes on what is not among them."""
    charted: list[Panel] = []
    notes = []
    for trace in traces:
        try:
            charted += panels(diagnosis, trace)
        except Exception as error:  # a damaged trace must not cost the user the findings
            notes.append(f"Making the charts failed, so some are missing: {describe_fault(error)}")
    return charted, notes


def _with_timelines_of(most_blocks: int, charted: list[Panel]) -> list[Panel]:
    """Short timelines leave their share to the long ones."""
    sizes = sorted(len(timeline.rows) for panel in charted for timeline in panel.timelines)
    left = share = most_blocks
    for index, count in enumerate(sizes):
        share = left // (len(sizes) - index)
        if count > share:
            break
        left -= count
    return [
        replace(panel, timelines=[thinned(timeline, share) for timeline in panel.timelines])
        if most_blocks or not panel.timelines
        else replace(panel, timelines=[], absences=[*panel.absences, "too large"])
        for panel in charted
    ]


def _smaller_and_smaller(charted: list[Panel]) -> Iterator[list[Panel]]:
    has_timelines = any(panel.timelines for panel in charted)
    for most_blocks in _MOST_BLOCKS if has_timelines else (0,):
        yield (shown := _with_timelines_of(most_blocks, charted))
    while shown:
        yield (shown := shown[: len(shown) * 3 // 4])


def render_html(diagnosis: Diagnosis, traces: Sequence[Trace]) -> str:
    charted, notes = _chart(diagnosis, traces)
    scripts = _scripts() if charted else {}

    def page(shown: list[Panel]) -> str:
        quoted = excerpts(traces, _places(diagnosis, shown))
        return (
            templates()
            .get_template("report.html")
            .render(
                report=diagnosis,
                info=traces[0].info if traces else None,
                traces_charted=len(traces),
                panels=shown,
                left_out=charted[len(shown) :],
                notes=notes,
                source=all(trace.sources.may_quote for trace in traces),
                excerpts=quoted,
                quoted={(e.file, line) for e in quoted for line in e.named & e.lines.keys()},
                blamed=set(_lines_of(f for f in diagnosis.findings if f.severity == "problem")),
                styles=asset("findings.css") + asset("report.css") + asset("peak.css"),
                scripts=scripts,
            )
        )

    for shown in _smaller_and_smaller(charted):
        if len((text := page(shown)).encode()) <= _LARGEST_PAGE:
            break
    return text


def render_inline(diagnosis: Diagnosis) -> str:
    template = templates().get_template("inline.html")
    return template.render(report=diagnosis, quoted=(), styles=asset("findings.css"))
