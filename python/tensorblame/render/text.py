"""The report for a terminal: the verdict first, in 80 columns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tensorblame.analysis.lines import file_and_line
from tensorblame.model.diagnosis import Device, Diagnosis, Finding, Holder, Host, Line
from tensorblame.render.columns import WIDTH, shortened, width, wrapped
from tensorblame.render.peak import largest_parts
from tensorblame.render.phrases import (
    can_have_holder,
    census,
    forecast,
    has_several_owners,
    is_one_rank,
    main_allocations,
    partly_timed,
    spares_other_ranks,
    tag_of,
    verdict_without_problem,
    whose,
)
from tensorblame.render.post_mortem import headline, post_mortem_rows
from tensorblame.render.terminal import LABEL_WIDTH, Row, Sections, Style, field, plain
from tensorblame.units import counted, size
from tensorblame.wording.ranks import rank_names

_MOST_PROBLEMS, _MOST_NOTES, _MOST_LINES, _MOST_HOLDERS = 4, 2, 3, 15
_MOST_DIFFERENCES, _MOST_MERGED_DEVICES = 6, 2
_SHORTEST_SOURCE = 20
_ENDINGS = {
    "error": "The run ended with an error.",
    "killed": "The process was killed, or left without shutting Python down.",
    "running": "The program is still running.",
}


def _place(line: Line, suffix: str = "") -> str:
    place = file_and_line(line)
    room = max(WIDTH - LABEL_WIDTH - width(place) - len(suffix) - 2, _SHORTEST_SOURCE)
    source = line.source or f"in {line.function}"
    return f"{place}  {shortened(source, room)}{suffix}"


def _headline(finding: Finding, diagnosis: Diagnosis) -> Row:
    outlook = "" if diagnosis.oom else forecast(finding)
    style: Style = "bad" if finding.severity == "problem" else "doubtful"
    return Row(f"{tag_of(finding).upper()}  ", finding.summary + outlook, style)


def _owners(finding: Finding, diagnosis: Diagnosis) -> Iterator[Row]:
    if names := whose(diagnosis, finding.ranks, finding.processes):
        only = " only" if spares_other_ranks(finding, diagnosis) else ""
        remark = "; the figures are from the worst" if has_several_owners(finding) else only
        yield from field("on", names + remark)


def _finding(finding: Finding, diagnosis: Diagnosis) -> Iterator[Row]:
    yield _headline(finding, diagnosis)
    yield from _owners(finding, diagnosis)
    if can_have_holder(finding):
        yield from field(
            "held by", finding.holder or "unknown", *finding.holder_details, style="label"
        )
    if finding.also_held_by:
        others = ", ".join(finding.also_held_by)
        yield from field("and by", f"{others} (all must let go before it is freed)")
    lines = main_allocations(finding)[:_MOST_LINES]
    places = [_place(at, f"  ({size(at.bytes)})" if lines[1:] else "") for at in lines]
    if lines and lines[0].module:
        places.insert(1, f"  in {lines[0].module}")
    yield from field("allocated", *places)
    if finding.stored_at:
        yield from field("stored", _place(finding.stored_at))
    yield from field("fix", finding.fix, style="label")


def _parts(parts: Mapping[str, int | None], whole: int) -> str:
    """Those that are a twentieth of the whole or more."""
    shown = {name: count for name, count in parts.items() if count and count * 20 >= whole}
    return ", ".join(f"{name} {size(count)}" for name, count in shown.items())


def _busiest_line(device: Device) -> str:
    lines: Counter[Line] = Counter()
    for kernel in device.kernels:
        if kernel.launched_at:
            lines[kernel.launched_at] += kernel.gpu_time_ns or 0
    line, time_ns = next(iter(lines.most_common()), (None, 0))
    if not (line and time_ns):
        return ""
    timed = partly_timed(device)
    lead = "," if timed is None else f"; of the {timed:,} timed,"
    return f"{lead} most GPU time at {file_and_line(line)}"


def _device(device: Device) -> Iterator[str]:
    parts = _parts(device.peak.categories, device.peak_bytes) if device.peak else ""
    where = f" in process {device.process}" if device.process else ""
    where = where if device.rank is None else f" on rank {device.rank}"
    yield f"tensors peak at {size(device.peak_bytes)}{where}: {parts}".removesuffix(": ")
    if (accounts := device.accounts_at_peak) and accounts.used:
        rest = {
            "cached": accounts.cached,
            "outside PyTorch": accounts.outside_pytorch,
            "context": accounts.context,
            "other processes": accounts.other_processes,
        }
        yield f"{size(accounts.used)} in use then, with {_parts(rest, 0)}"
    elif (end := device.accounts_at_end) and end.held is None:  # no scan: a snapshot
        parts = _parts({"live": end.live, "cached but free": end.cached}, 0)
        yield f"{size(end.reserved)} reserved at the end: {parts}".removesuffix(": ")
    if device.kernel_launches:
        yield f"{device.kernel_launches:,} kernel launches{_busiest_line(device)}"
    if device.refused_requests:
        yield f"{counted(device.refused_requests, 'request')} refused"


def explanation_sections(diagnosis: Diagnosis) -> Sections:
    """Of a log, which has no steps or devices to tell of."""
    failure = list(post_mortem_rows(diagnosis.oom)) if diagnosis.oom else []
    if diagnosis.oom and diagnosis.verdict == "unknown":
        failure[0] = Row("POSSIBLY OUT OF MEMORY  ", headline(diagnosis.oom), "doubtful")
    return [failure, *([Row("", limit)] for limit in diagnosis.limits)]


def _verdict(diagnosis: Diagnosis) -> list[Row]:
    if diagnosis.oom:
        oom = diagnosis.oom
        return list(post_mortem_rows(oom, whose(diagnosis, oom.ranks, oom.processes)))
    if diagnosis.verdict == "problem":
        return []
    text = verdict_without_problem(diagnosis)
    is_healthy = diagnosis.verdict == "healthy"
    return [Row("OK  ", text, "good") if is_healthy else Row("UNKNOWN  ", text, "doubtful")]


def _differences(diagnosis: Diagnosis) -> list[Row]:
    alike: dict[str, list[int]] = {}
    for rank in diagnosis.ranks:
        if rank.differences:
            alike.setdefault("; ".join(rank.differences), []).append(rank.rank)
    if not alike:
        return []
    count = sum(map(len, alike.values()))
    heading = f"{count:,} of {len(diagnosis.ranks):,} stand{'s' * (count == 1)} out"
    shown = list(alike.items())[:_MOST_DIFFERENCES]
    return [
        Row("RANKS  ", heading, "doubtful"),
        *(Row("  - ", f"{rank_names(ranks)}: {text}") for text, ranks in shown),
        *[Row("  ", "The JSON report has the rest.")] * (len(alike) > _MOST_DIFFERENCES),
    ]


def _heading(diagnosis: Diagnosis) -> list[Row]:
    if not is_one_rank(diagnosis):
        return []
    (rank,) = diagnosis.ranks
    whole = f" of {diagnosis.world_size}" if diagnosis.world_size else ""
    return [Row("", f"Rank {rank.rank}{whole}" + (f", in {rank.file}" if rank.file else ""))]


def render_rank_line(diagnosis: Diagnosis) -> str:
    """For a rank with no problem, which must not bury the reports of the others."""
    (rank,) = diagnosis.ranks
    verdict = "no leak found in" if rank.verdict == "healthy" else "no verdict after"
    figures = f"{counted(rank.steps, 'step')}, peak {size(rank.peak_bytes)}"
    return f"tensorblame: rank {rank.rank} of {diagnosis.world_size}: {verdict} {figures}"


def _is_filling(host: Host) -> bool:
    return host.resident * 2 > host.limit - (host.others or 0)


def _host(host: Host) -> str:
    workers = f", and {size(host.workers)} in workers" if host.workers else ""
    rest = (host.others or 0) - host.workers
    taken = f", of which other processes and shared memory take {size(rest)}"
    is_telling = rest * 10 > host.limit
    return (
        f"{size(host.resident)} resident{workers}; the limit is {size(host.limit)}"
        f"{taken if is_telling else ''}"
    )


def _overview(diagnosis: Diagnosis) -> Iterator[Row]:
    source = f" ({diagnosis.step_source})" if diagnosis.step_source else ""
    ending = _ENDINGS.get(diagnosis.ended, "")
    yield Row("", f"{counted(diagnosis.steps, 'step')}{source}. {ending}")
    used = [device for device in diagnosis.devices if device.peak_bytes or device.refused_requests]
    shown = used[:_MOST_MERGED_DEVICES] if diagnosis.ranks[1:] else used
    fullest = max(shown, key=lambda device: (device.name != "cpu", device.peak_bytes), default=None)
    for device in shown:
        yield from field(device.name, *_device(device))
        if device is fullest and diagnosis.verdict != "problem":  # a problem names its own lines
            yield from field("largest", *largest_parts(device, diagnosis.verdict))
    if rest := len(used) - len(shown):
        yield from field("", f"The JSON report has {counted(rest, 'more device')}.")
    if (host := diagnosis.host) and (diagnosis.ended == "killed" or _is_filling(host)):
        yield from field("host", _host(host))
    if processes := census(diagnosis):
        yield from field("processes", processes)
    for limit in diagnosis.limits:
        yield from field("limit", limit)


def report_sections(diagnosis: Diagnosis) -> Sections:
    problems = [finding for finding in diagnosis.findings if finding.severity == "problem"]
    notes = [finding for finding in diagnosis.findings if finding.severity == "note"]
    shown = problems[:_MOST_PROBLEMS] + notes[:_MOST_NOTES]
    sections = [_heading(diagnosis), _verdict(diagnosis)]
    sections += [list(_finding(finding, diagnosis)) for finding in shown]
    if left_out := len(diagnosis.findings) - len(shown):
        sections.append([Row("", f"The JSON report has {counted(left_out, 'smaller finding')}.")])
    return [*sections, _differences(diagnosis), list(_overview(diagnosis))]


def render_text(diagnosis: Diagnosis) -> str:
    return plain(report_sections(diagnosis))


def render_holders(holders: Sequence[Holder], cached: Mapping[str, int]) -> str:
    lines = []
    for holder in holders[:_MOST_HOLDERS]:
        amount = f"{size(holder.bytes):>10}  {holder.device:<7} "
        lines += wrapped(amount, f"{holder.holder}  ({holder.scope})")
        if holder.also_held_by:
            lines += wrapped(" " * len(amount), f"and by {', '.join(holder.also_held_by)}")
    if rest := holders[_MOST_HOLDERS:]:
        total = sum(holder.bytes for holder in rest)
        lines.append(f"{size(total):>10}  in {counted(len(rest), 'smaller holder')}")
    lines = lines or ["No Python object holds tensor memory."]
    for device, count in cached.items():
        text = "free, but cached by PyTorch for reuse; torch.cuda.empty_cache() returns it"
        lines += wrapped(f"{size(count):>10}  {device:<7} ", text) if count else []
    return "\n".join(lines)
