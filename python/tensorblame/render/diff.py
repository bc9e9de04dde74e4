"""The difference between two runs as text, and in the rows that the page shows too."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorblame.model.diagnosis import Finding
from tensorblame.model.diff import DeviceChange, Diff, LineChange, RunSummary
from tensorblame.render.columns import WIDTH, shortened, width
from tensorblame.render.phrases import main_allocations, tag_of
from tensorblame.render.terminal import LABEL_WIDTH, Row, Sections, Style, field
from tensorblame.units import counted, size
from tensorblame.wording.ranks import rank_names

_MOST_ROWS, _MOST_DEVICES, _MOST_FINDINGS = 6, 3, 4
_SMALLEST_SHARE = 0.01  # of the largest change in a list
_AMOUNT_WIDTH, _SHORTEST_CODE = 11, 20
_VERDICTS = {"problem": "has a problem", "healthy": "no leak found", "unknown": "no verdict"}


class Part(NamedTuple):
    """A row of a list that adds up to the change in the peak."""

    change: int
    name: str
    code: str = ""
    remark: str = ""
    old: int | None = None
    new: int | None = None
    is_rest: bool = False


def signed(count: int) -> str:
    return f"{'+' * (count > 0)}{size(count)}"


def _short_names(lines: Sequence[LineChange]) -> dict[str, str]:
    """A file goes by its base name, and its folder too if another has that name."""
    files = {line.file for line in lines}
    names = [*map(os.path.basename, files)]
    return {
        file: name if names.count(name) == 1 else os.sep.join(file.split(os.sep)[-2:])
        for file, name in zip(files, names, strict=True)
    }


def _line(line: LineChange, name: str) -> Part:
    code = line.source or (line.function and f"in {line.function}")
    if line.line is None:
        name, remark = f"{os.path.basename(line.old_file or '')}:{line.old_line}", "OLD only"
    else:
        name, remark = f"{name}:{line.line}", "new" if line.old_line is None else ""
    return Part(line.change_bytes, name, code, remark, line.old_bytes, line.new_bytes)


def _with_rest(parts: list[Part], most: int, noun: str, remainder: Part) -> list[Part]:
    least = abs(parts[0].change) * _SMALLEST_SHARE if parts and most <= _MOST_ROWS else 0
    shown = [part for part in parts[:most] if abs(part.change) >= least]
    if len(rest := parts[len(shown) :]) > 1:
        rest = [Part(sum(part.change for part in rest), f"{len(rest):,} {noun}", is_rest=True)]
    return shown + rest + [remainder._replace(is_rest=True)] * bool(remainder.change)


def breakdowns(device: DeviceChange, most: int = _MOST_ROWS) -> dict[str, list[Part]]:
    names, left = _short_names(device.lines), device.remainder
    lines = [_line(line, names[line.file]) for line in device.lines]
    modules = [
        Part(one.change_bytes, one.module, old=one.old_bytes, new=one.new_bytes)
        for one in device.modules
    ]
    categories = [Part(change, name) for name, change in device.categories.items()]
    nowhere = Part(left.lines, "made before recording, or with no Python stack")
    return {
        "line": _with_rest(lines, most, "other lines", nowhere),
        "module": _with_rest(modules, most, "other modules", Part(left.modules, "in no module")),
        "category": _with_rest(categories, most, "others", Part(left.categories, "unknown")),
    }


def tag(diff: Diff, device: DeviceChange) -> tuple[str, Style]:
    change = device.peak_change_bytes
    word = "MORE" if change > 0 else "LESS" if change else "SAME"
    return word, "doubtful" if not diff.comparable else "bad" if change > 0 else "good"


def headline(device: DeviceChange) -> str:
    old, new = (
        size(peak) + ("" if rank is None else f" on rank {rank}")
        for peak, rank in (
            (device.old_peak_bytes, device.old_rank),
            (device.new_peak_bytes, device.new_rank),
        )
    )
    if not (change := device.peak_change_bytes):
        return f"{device.name} peaks at {new}, as before"
    share = change / device.old_peak_bytes if device.old_peak_bytes else 0
    percent = f" ({share:+,.0%})" if abs(share) >= _SMALLEST_SHARE else ""
    return f"{device.name} peak {signed(change)}{percent}, from {old} to {new}"


def run_facts(run: RunSummary) -> str:
    return f"{counted(run.steps, 'step')}, {_VERDICTS[run.verdict]}"


def finding_groups(diff: Diff) -> Iterator[tuple[str, Style, Finding, str]]:
    """Each with its tag and a remark."""
    for finding in diff.new_findings:
        yield "NEW", "bad" if finding.severity == "problem" else "doubtful", finding, ""
    for finding in diff.fixed_findings:
        yield "GONE", "good", finding, ""
    for unknown in diff.unknown_findings:
        whether = "new" if unknown.seen_in == "new" else "gone"
        yield (
            "UNKNOWN",
            "doubtful",
            unknown.finding,
            f"It may or may not be {whether}. {unknown.why}",
        )
    for finding in diff.kept_findings:
        yield "IN BOTH", "doubtful", finding, ""


def _with_code(text: str, code: str) -> list[str]:
    """On one line if there is room."""
    room = WIDTH - LABEL_WIDTH
    if code and room - width(text) - 2 < min(width(code), _SHORTEST_CODE):
        return [text, shortened(" " * (_AMOUNT_WIDTH + 4) + code, room)]
    return [f"{text}  {shortened(code, room - width(text) - 2)}" if code else text]


def _part(part: Part) -> list[str]:
    remark = f" ({part.remark})" if part.remark else ""
    return _with_code(f"{signed(part.change):>{_AMOUNT_WIDTH}}  {part.name}{remark}", part.code)


def _device(diff: Diff, device: DeviceChange) -> Iterator[Row]:
    word, style = tag(diff, device)
    yield Row(f"{word}  ", headline(device), style)
    for name, parts in breakdowns(device).items():
        yield from field(name, *(text for part in parts for text in _part(part)), style="label")


def _finding(word: str, style: Style, finding: Finding, remark: str, *, is_old: bool) -> list[Row]:
    rows = [Row(f"{word}  ", f"{tag_of(finding).lower()}: {finding.summary}", style)]
    rows += field("on", *[rank_names(finding.ranks)] if finding.ranks else [])
    rows += field("held by", *filter(None, [finding.holder]), style="label")
    lines = [("allocated", at) for at in main_allocations(finding)[:1]]
    for label, at in [*lines, ("stored", finding.stored_at)]:
        if at:
            place = f"{os.path.basename(at.file)}:{at.line}{' of OLD' * is_old}"
            rows += field(label, *_with_code(place, at.source or f"in {at.function}"))
    rows += field("fix", *[finding.fix] * (bool(finding.fix) and not is_old), style="label")
    return [*rows, *field("why", *filter(None, [remark]))]


def is_of_old(diff: Diff, finding: Finding) -> bool:
    unknown = (each.finding for each in diff.unknown_findings if each.seen_in == "old")
    return any(finding is each for each in (*diff.fixed_findings, *unknown))


def diff_sections(diff: Diff) -> Sections:
    limits = [*field("limit", *diff.limits)]
    warning = [Row("NOT COMPARABLE  ", "these runs differ in more than their code", "doubtful")]
    sections = [] if diff.comparable else [warning + limits]
    sections += [[*_device(diff, device)] for device in diff.devices[:_MOST_DEVICES]]
    findings = [*finding_groups(diff)]
    sections += [
        _finding(*entry, is_old=is_of_old(diff, entry[2])) for entry in findings[:_MOST_FINDINGS]
    ]
    left_out = {"device": diff.devices[_MOST_DEVICES:], "finding": findings[_MOST_FINDINGS:]}
    if more := [counted(len(rest), f"more {noun}") for noun, rest in left_out.items() if rest]:
        sections.append([Row("", f"The JSON and the page have {' and '.join(more)}.")])
    runs = [Row("OLD  ", f"{diff.old.path}: {run_facts(diff.old)}")]
    runs += [Row("NEW  ", f"{diff.new.path}: {run_facts(diff.new)}")]
    return [*sections, runs + limits * diff.comparable]
