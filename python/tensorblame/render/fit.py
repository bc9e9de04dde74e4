"""The answer of `tensorblame fit` as text."""

from collections.abc import Iterator

from tensorblame.model.fit import Fit, FitRemedy
from tensorblame.render.terminal import Row, Sections, Style, field
from tensorblame.units import counted, size


def tag_of(fit: Fit) -> tuple[str, Style]:
    if fit.largest is None:
        return "UNKNOWN", "doubtful"
    return ("FITS", "good") if fit.largest else ("TOO LARGE", "bad")


def basis_of(fit: Fit) -> str:
    """The label, with what stands behind it."""
    probes = [probe for probe in fit.probes if not probe.changes]
    steps = max(
        (p.steps for p in probes if p.value == fit.largest and p.outcome == "ran"), default=0
    )
    label = f"ran for {counted(steps, 'step')}" if fit.basis == "ran" and steps else fit.basis
    return f"{label}; probed at {', '.join(str(probe.value) for probe in probes)}"


def memory_of(fit: Fit) -> str:
    what = "" if fit.device == "cpu" else " of tensors"
    peak = f"{size(fit.peak_bytes)}{what} at {fit.largest or 1}" if fit.peak_bytes else ""
    fixed = f"{size(fit.fixed_bytes)} at any value, with temporaries" if fit.fixed_bytes else ""
    return "; ".join(filter(None, (peak, fixed)))


def saving_of(remedy: FitRemedy) -> str:
    if not remedy.saves_bytes:
        return ""
    return f"{'saves' if remedy.saves_bytes > 0 else 'adds'} {size(abs(remedy.saves_bytes))}"


def _remedy_rows(remedy: FitRemedy, shown: set[str]) -> Iterator[Row]:
    largest = "?" if remedy.largest is None else str(remedy.largest)
    facts = ", ".join(filter(None, (remedy.basis, saving_of(remedy))))
    yield from field(largest, f"with {remedy.title} ({facts})", style="label")
    yield from field("", *filter(None, [remedy.note]))
    code = remedy.how.splitlines() if remedy.helps else []
    new = [line for line in code if line not in shown]
    if len(new) < len(code):
        yield from field("", "Their lines above, and:" if new else "Their lines above.")
    for line in new:
        yield Row("", f"{'':15}{line}", is_code=True)


def fit_sections(fit: Fit) -> Sections:
    tag, style = tag_of(fit)
    answer = [Row(f"{tag}  ", fit.summary, style), *field("basis", basis_of(fit), style="label")]
    answer += field("memory", *filter(None, [memory_of(fit)]), style="label")
    remedies: list[Row] = []
    shown: set[str] = set()
    for remedy in fit.remedies:
        remedies += _remedy_rows(remedy, shown)
        shown.update(remedy.how.splitlines() if remedy.helps else ())
    return [answer, remedies, list(field("limits", *fit.limits, style="label", bullet="- "))]
