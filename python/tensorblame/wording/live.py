"""What `watch` says of a job."""

from tensorblame.model.diagnosis import Finding
from tensorblame.model.trace import Ending
from tensorblame.units import counted

STATES: dict[Ending, str] = {
    "running": "running",
    "finished": "finished",
    "error": "ended with an error",
    "killed": "killed",
    "unknown": "on another machine",
}
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def word_pace(steps_per_second: float) -> str:
    if steps_per_second < 1:
        return f"{1 / steps_per_second:,.1f} s a step"
    return f"{steps_per_second:,.{int(steps_per_second < 100)}f} steps a second"


def word_forecast(finding: Finding, steps_per_second: float | None) -> str:
    """Empty if there is none."""
    if finding.steps_left is None:
        return ""
    text = f"out of memory within {counted(finding.steps_left, 'step')}"
    if not steps_per_second:
        return text
    seconds = finding.steps_left / steps_per_second
    unit, length = next((pair for pair in _UNITS if seconds >= 2 * pair[1]), _UNITS[-1])
    return f"{text}, or {counted(round(seconds / length), unit)} at this pace"
