"""How bad a finding is."""

from tensorblame.model.diagnosis import Finding


def gravity(finding: Finding) -> tuple[bool, int, int]:
    """Greater is worse: a problem before a note, and growth before size."""
    return finding.severity == "problem", finding.bytes_per_step or 0, finding.bytes


def is_leak(finding: Finding) -> bool:
    return finding.severity == "problem" and bool(finding.bytes_per_step)
