"""The report for a terminal: the verdict first, in 80 columns."""

import os
import textwrap
from collections.abc import Iterator, Sequence

from tensorblame.diagnose.findings import Device, Diagnosis, Finding, Line
from tensorblame.diagnose.inventory import Holder
from tensorblame.units import counted, size

_WIDTH = 80
_LABEL_WIDTH = 13
_MOST_PROBLEMS, _MOST_NOTES, _MOST_LINES, _MOST_HOLDERS = 4, 2, 3, 15
_ENDINGS = {
    "error": "The run ended with an error.",
    "killed": "The process was killed, or left without shutting Python down.",
    "running": "The program is still running.",
}


def _printable(text: str) -> str:
    """Names and keys come from the user's program, and must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _wrapped(first: str, text: str) -> list[str]:
    return textwrap.wrap(
        _printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _field(label: str, *texts: str) -> Iterator[str]:
    for index, text in enumerate(texts):
        yield from _wrapped(f"  {'' if index else label}".ljust(_LABEL_WIDTH), text)


def _place(line: Line, suffix: str = "") -> str:
    place = f"{os.path.basename(line.file)}:{line.line}"
    room = _WIDTH - _LABEL_WIDTH - len(place) - len(suffix) - 2
    source = line.source or f"in {line.function}"
    return f"{place}  {source if len(source) <= room else source[: room - 3] + '...'}{suffix}"


def _headline(finding: Finding) -> list[str]:
    tag = "NOTE" if finding.severity == "note" else "LEAK" if finding.bytes_per_step else "HELD"
    forecast = f", full within {counted(finding.steps_left, 'step')}" if finding.steps_left else ""
    return _wrapped(f"{tag}  ", finding.summary + forecast)


def _finding(finding: Finding) -> Iterator[str]:
    yield from _headline(finding)
    yield from _field("held by", finding.holder or "unknown", *finding.holder_details)
    if finding.also_held_by:
        others = ", ".join(finding.also_held_by)
        yield from _field("and by", f"{others} (all must let go before it is freed)")
    lines = [at for at in finding.allocated_at[:_MOST_LINES] if at.bytes * 20 >= finding.bytes]
    lines = lines or list(finding.allocated_at[:1])
    yield from _field(
        "allocated", *(_place(at, f"  ({size(at.bytes)})" if lines[1:] else "") for at in lines)
    )
    if finding.stored_at:
        yield from _field("stored", _place(finding.stored_at))
    yield from _field("fix", finding.fix)


def _device(device: Device) -> str:
    text = f"tensors: peak {size(device.peak_bytes)}, last {size(device.live_bytes)}"
    if device.kernel_launches is not None:
        text += f"; {device.kernel_launches:,} kernel launches"
    return text


def _verdict(diagnosis: Diagnosis) -> list[str]:
    if oom := diagnosis.oom:
        cause = "the leak below filled it" if oom.cause == "leak" else "the cause is unknown"
        return _wrapped(
            "OUT OF MEMORY  ", f"{oom.device} refused {size(oom.requested_bytes)}: {cause}"
        )
    if diagnosis.verdict == "healthy":
        return [f"OK  no leak found in {counted(diagnosis.steps, 'step')}"]
    return ["UNKNOWN  this run cannot show whether memory leaks"] * (diagnosis.verdict == "unknown")


def _overview(diagnosis: Diagnosis) -> Iterator[str]:
    source = f" ({diagnosis.step_source})" if diagnosis.step_source else ""
    ending = _ENDINGS.get(diagnosis.ended, "")
    yield from _wrapped("", f"{counted(diagnosis.steps, 'step')}{source}. {ending}")
    for device in diagnosis.devices:
        if device.peak_bytes:
            yield from _field(device.name, _device(device))
    for limit in diagnosis.limits:
        yield from _field("limit", limit)


def render_text(diagnosis: Diagnosis) -> str:
    problems = [finding for finding in diagnosis.findings if finding.severity == "problem"]
    notes = [finding for finding in diagnosis.findings if finding.severity == "note"]
    shown = problems[:_MOST_PROBLEMS] + notes[:_MOST_NOTES]
    sections = [_verdict(diagnosis), *(list(_finding(finding)) for finding in shown)]
    if left_out := len(diagnosis.findings) - len(shown):
        sections.append([f"The JSON report has {counted(left_out, 'smaller finding')}."])
    sections.append(list(_overview(diagnosis)))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def render_holders(holders: Sequence[Holder]) -> str:
    lines = []
    for holder in holders[:_MOST_HOLDERS]:
        amount = f"{size(holder.bytes):>10}  {holder.device:<7} "
        lines += _wrapped(amount, f"{holder.holder}  ({holder.scope})")
        if holder.also_held_by:
            lines += _wrapped(" " * len(amount), f"and by {', '.join(holder.also_held_by)}")
    if rest := holders[_MOST_HOLDERS:]:
        total = sum(holder.bytes for holder in rest)
        lines.append(f"{size(total):>10}  in {counted(len(rest), 'smaller holder')}")
    return "\n".join(lines) or "No Python object holds tensor memory."
