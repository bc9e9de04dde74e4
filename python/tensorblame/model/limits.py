"""What a run could not see. wording/limits.py has the sentence for each code."""

from dataclasses import dataclass
from typing import Literal

LimitCode = Literal[
    # Noted while recording
    "fault",
    "scan-busy",
    "scan-in-backward",
    "heap-unread",
    "earlier-cpu-tensors",
    "earlier-blocks-unlisted",
    "earlier-blocks-lumped",
    "workers-left-out",
    "tensors-disagree",
    "segments-disagree",
    "no-cupti",
    "cupti-left-to-profiler",
    "times-left-to-profiler",
    "records-refused",
    "records-dropped",
    "records-unjoined",
    "records-disagree",
    "worded",  # by the release that wrote the trace
    # Found by a reader
    "cut-off",
    "damaged",
    "stopped-early",
    "note-too-large",
    "note-damaged",
    "may-be-running",
    "too-many-names",
    "events-contradict",
    "no-history",
    "history-begins-late",
    "sizes-rounded",
    "no-report",
    # Found by the diagnosis
    "part-failed",
    "no-holders",
    "no-device-size",
    "error-caught",
    "no-torch",
    "no-steps",
    "too-few-steps",
    "steps-not-counted",
    "never-scanned",
    "grew-before-scans",
    "attached",
    "scan-short-of-memory",
    "scan-sampled",
    "scan-cut-short",
    "scan-missed",
    "partly-timed",
    "partly-timed-so-far",
    # Found when files are merged
    "ranks-from-names",
    "ranks-from-order",
    "ranks-missing",
    "not-one-job",
    "process-unrecorded",
    "more-unrecorded",
    "children-missing",
    "killed-for-memory",
    "file-unreadable",
    "rank-unreadable",
    "more-unreadable",
    "other-job",
    "other-job-has-problem",
    "other-job-ran-out",
    "more-jobs",
]

# With these, the peak may lack tensors, or is only the state at a dump.
PARTIAL_PEAK: set[LimitCode] = {
    "earlier-cpu-tensors",
    "earlier-blocks-unlisted",
    "tensors-disagree",
}
DUMP_ONLY: set[LimitCode] = {"events-contradict", "no-history"}


@dataclass(frozen=True)
class Limit:
    """Each code uses only the fields that its sentence shows."""

    code: LimitCode
    subject: str = ""  # what it concerns: a device, an activity or a name
    amount: int = 0  # bytes or a count
    total: int = 0  # what `amount` is compared with
    detail: str = ""  # quoted from elsewhere, such as a redacted error
