"""What is kept of a process below a recording, if it has no trace in that recording's folder."""

from dataclasses import dataclass

from tensorblame.model.diagnosis import Verdict
from tensorblame.model.run_info import ProcessRole


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A later one with the same `pid` and `started` replaces it."""

    pid: int
    started: float = 0
    parent: int | None = None
    role: ProcessRole = "child"
    rank: int | None = None
    verdict: Verdict = "unknown"
    peak_bytes: int = 0  # on its fullest GPU, or else on the CPU
    uses_gpu: bool = False
    fingerprints: tuple[str, ...] = ()  # of its findings, which a trace that was kept has too
    file: str | None = None  # of a trace that it keeps elsewhere, relative to the folder
    unrecorded: str | None = None  # the name of its program, if it could not be recorded
    was_killed_for_memory: bool = False
