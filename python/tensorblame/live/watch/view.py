"""Lays a job out as the lines of one screen. The program's own text is never read as markup."""

from collections.abc import Iterator

from rich.text import Text

from tensorblame.analysis.lines import file_and_line
from tensorblame.errors import printable
from tensorblame.live.watch.chart import axis, chart
from tensorblame.live.watch.job import Process, WatchedJob
from tensorblame.live.watch.look import Curve, Look
from tensorblame.model.diagnosis import Finding
from tensorblame.render.phrases import can_have_holder, tag_of, verdict_without_problem
from tensorblame.render.post_mortem import headline
from tensorblame.units import counted, size
from tensorblame.wording.live import STATES, word_forecast, word_pace

_TALLEST_CHART, _MOST_CHARTS = 12, 3


def _line(text: str, label: str = "", style: str = "bold") -> Text:
    return Text.assemble((printable(label), style), printable(text))


def _progress(look: Look) -> str:
    pace = look.steps_per_second if not look.has_ended else None
    steps = counted(look.diagnosis.steps, "step") + (f", {word_pace(pace)}" if pace else "")
    return f"{steps}, {STATES[look.diagnosis.ended]}"


def _caption(curve: Curve) -> tuple[str, str]:
    capacity = f" of {size(curve.capacity)}" if curve.capacity else ""
    if not curve.device:
        return "host", f"{size(curve.floors[-1])} resident{capacity}"
    return (
        curve.device,
        f"tensors peak at {size(curve.peaks[-1])}{capacity}; {size(curve.floors[-1])} stay",
    )


def _verdict(look: Look) -> tuple[str, str, str]:
    """A label, its style and a text."""
    diagnosis, worst = look.diagnosis, look.worst
    if diagnosis.oom:
        return "OUT OF MEMORY", "bold red", headline(diagnosis.oom)
    if worst and (worst.severity == "problem" or worst.undecided):
        return _headline(worst)
    if diagnosis.verdict == "healthy":
        return "OK", "bold green", verdict_without_problem(diagnosis)
    return "UNKNOWN", "bold yellow", "it cannot be told yet whether memory leaks"


def _headline(finding: Finding) -> tuple[str, str, str]:
    style = "bold red" if finding.severity == "problem" else "bold yellow"
    return tag_of(finding).upper(), style, finding.summary


def _finding(finding: Finding, look: Look) -> Iterator[Text]:
    label, style, text = _headline(finding)
    yield _line(text, f"{label}  ", style)
    if can_have_holder(finding):
        at = finding.stored_at or next(iter(finding.allocated_at), None)
        verb = "stored" if finding.stored_at else "allocated"
        place = f", {verb} at {file_and_line(at)}" if at else ""
        yield _line(f"{finding.holder or 'unknown'}{place}", "  held by   ")
    if not look.has_ended and (outlook := word_forecast(finding, look.steps_per_second)):
        yield _line(outlook, "  forecast  ")


def _findings(look: Look, room: int) -> list[Text]:
    lines = [_line(flaw, "TRACE  ", "bold yellow") for flaw in look.flaws]
    label, style, text = verdict = _verdict(look)
    if not (look.worst and verdict == _headline(look.worst)):
        lines.append(_line(text, f"{label}  ", style))
    for index, finding in enumerate(look.diagnosis.findings):
        more = list(_finding(finding, look))
        if index and len(lines) + len(more) > room:
            return [
                *lines,
                _line(f"and {counted(len(look.diagnosis.findings) - index, 'more finding')}"),
            ]
        lines += more
    return lines


def _holders(look: Look, room: int) -> list[Text]:
    if not look.scan_steps:
        return [_line("unknown until the first scan", "HOLDERS  ")]
    *earlier, last = look.scan_steps
    since = f", and their change since step {earlier[0]:,}" if earlier else ""
    lines = [_line(f"at step {last:,}{since}", "HOLDERS  ")]
    for name, device, count, gain in look.holdings[: room - 1]:
        line = Text(f"{size(count):>10} ")
        change = f"{'+' * (gain > 0)}{size(gain)}" if gain else ""
        line.append(f"{change:>11}  ", "red" if gain and gain > 0 else "green")
        lines.append(line + _line(f"{device:<7} {name}"))
    return lines


def _process_line(process: Process, *, is_shown: bool) -> Text:
    look = process.look
    label, style, _ = _verdict(look)
    resident = size(look.host.floors[-1]) if look.steps else ""
    figures = f"{look.diagnosis.steps:>9,} {size(look.peak_bytes):>11} {resident:>11}  "
    line = _line(f"{'>' if is_shown else ' '} {look.name:<15}{figures}")
    line.append(label, style)
    holder = look.worst.holder if look.worst and look.diagnosis.verdict == "problem" else None
    ending = f" ({STATES[look.diagnosis.ended]})" if look.has_ended else ""
    return line + _line(f"{ending} {holder or ''}")


def _processes(job: WatchedJob, room: int) -> list[Text]:
    if len(job.processes) == 1 and not job.unreadable:
        return []
    shown = job.shown
    listed = [shown, *(one for one in job.by_weight() if one is not shown)][: max(room - 1, 1)]
    title = f"PROCESSES ({len(job.processes):,})"
    unreadable = f"  {counted(len(job.unreadable), 'trace')} unreadable" if job.unreadable else ""
    heading = _line(f"{'steps':>9} {'peak':>11} {'resident':>11}{unreadable}", f"{title:<17}")
    in_order = (one for one in job.processes if one in listed)
    return [heading, *(_process_line(one, is_shown=one is shown) for one in in_order)]


def _charts(look: Look, width: int, room: int, *, plain: bool) -> list[Text]:
    """The first curve gets most of the room. Each has a caption, if nothing else fits."""
    if not look.steps:
        return [_line("No step has ended yet.")]
    curves = [*look.tensors[: _MOST_CHARTS - 1], look.host]
    spare = max(room - len(curves) - 1, 0)
    lesser = spare // (2 * len(curves))
    heights = [spare - lesser * (len(curves) - 1), *[lesser] * (len(curves) - 1)]
    lines = []
    for curve, height in zip(curves, heights, strict=True):
        label, text = _caption(curve)
        lines.append(_line(text, f"{label:<10} "))
        lines += chart(curve, look.steps, width, min(height, _TALLEST_CHART), plain=plain)
    return [*lines, axis(look.steps, width)] if spare else lines


def screen_lines(
    job: WatchedJob, footer: str, width: int, height: int, *, plain: bool
) -> list[Text]:
    """Exactly `height` of them. `plain` keeps the charts to ASCII."""
    look = job.shown.look
    title = _line(f"  {_progress(look)}  {job.root.file.path}", look.name)
    processes = _processes(job, height // 5)
    room = height - 2 - len(processes)
    rest = [*_findings(look, room // 3), *_holders(look, max(room // 4, 2)), *processes]
    charts = _charts(look, width, height - 2 - len(rest), plain=plain)
    lines = [title, *charts, *rest][: height - 1]
    return [*lines, *[Text()] * (height - 1 - len(lines)), Text(printable(footer), "reverse")]


def status_line(job: WatchedJob) -> tuple[str, object]:
    """For a log: the line, and what must change for the next one to be news."""
    look = job.shown.look
    label, _, text = _verdict(look)
    worst = look.worst if look.worst and label == _headline(look.worst)[0] else None
    curves = [*look.tensors[:1], look.host] if look.steps else []
    parts = [_progress(look), *(" ".join(_caption(curve)) for curve in curves), f"{label} {text}"]
    if worst:
        parts.append(f"held by {worst.holder}" if worst.holder else "")
        parts.append(word_forecast(worst, look.steps_per_second))
    line = f"{look.name}: {' | '.join(filter(None, parts))}"
    return printable(line), (label, worst and worst.holder)
