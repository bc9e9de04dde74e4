"""Chooses the error that ended the job, and builds the report on a log."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence, Set

from tensorblame.explain.device import explain_allocator, explain_early_rejection
from tensorblame.explain.host import explain_host, explain_sigkill
from tensorblame.explain.model import KILLS, Clue, Form, Log, LogMatch, Message
from tensorblame.explain.mps import explain_mps
from tensorblame.explain.opaque import explain_opaque
from tensorblame.model.diagnosis import Diagnosis, OutOfMemory
from tensorblame.model.trace import Ending
from tensorblame.units import size

_MOST_OTHERS = 4
_EXPLAINERS: dict[Form, Callable[[Message, Set[Clue]], OutOfMemory]] = {
    Form.ALLOCATOR: explain_allocator,
    Form.ASYNC_ALLOCATOR: explain_allocator,
    Form.OVER_AN_EXABYTE: explain_allocator,
    Form.ALLOCATOR_WARNING: explain_allocator,
    Form.EARLY_REJECTION: explain_early_rejection,
    Form.MPS: explain_mps,
    Form.HOST_ALLOCATION: explain_host,
    Form.KERNEL_KILL: explain_host,
    Form.LIMIT_KILL: explain_host,
    Form.SLURM_KILL: explain_host,
    Form.SIGKILL: explain_sigkill,
}
# These come along with a real error, and say less than it does.
_SECONDARY_FORMS = (Form.SIGKILL, Form.WRAPPER, Form.ALLOCATOR_WARNING)
_NOTHING_FOUND = (
    "No out-of-memory error was found in this text, which does not show how the job ended. If it "
    "died without a message, try `dmesg -T | tensorblame explain -`. If its memory grows, run "
    "`tensorblame run SCRIPT`."
)


def _explain(message: Message, clues: Set[Clue]) -> OutOfMemory:
    return _EXPLAINERS.get(message.form, explain_opaque)(message, clues)


def _precedence(match: LogMatch, oom: OutOfMemory) -> tuple[bool, ...]:
    """What was raised beats what was survived, and an error beats the failures in its wake."""
    message = match.message
    return (
        not match.was_survived,
        message.form is not Form.ALLOCATOR_WARNING,
        oom.cause != "unknown" or message.total is not None,
        message.form not in _SECONDARY_FORMS,
        oom.cause != "unknown" or message.requested is not None,
    )


def _with_kill_figures(chosen: LogMatch, matches: Sequence[LogMatch]) -> Message:
    """Add a kill's limit, which the kernel gives in an earlier line than the victim."""
    message = chosen.message
    earlier = [match.message for match in matches if match.position < chosen.position]
    last = next((m for m in reversed(earlier) if m.form is Form.LIMIT_KILL), None)
    if message.form is Form.LIMIT_KILL and message.subject and last:
        return dataclasses.replace(message, limit=last.limit)
    return message


def _is_kill_with_figures(message: Message) -> bool:
    figures = (message.subject, message.process_use, message.limit, message.share_of_limit)
    return message.form in KILLS and any(figures)


def _mention(match: LogMatch, oom: OutOfMemory, chosen: LogMatch) -> str:
    when = "earlier" if match.position < chosen.position else "later"
    request = f" of {size(oom.requested_bytes)}" if oom.requested_bytes else ""
    device = f" on {oom.device}" if oom.device else ""
    what = f"a refusal{request}{device}" if request else match.message.form.value
    return f"{when}, {what} ({oom.cause})"


def _limits(chosen: LogMatch, explained: dict[LogMatch, OutOfMemory]) -> Iterator[str]:
    oom = explained[chosen]
    if chosen.was_survived:
        yield "This was logged as a warning or a retry, so the job may have carried on."
    if oom.cause == "capacity":
        yield "One message cannot tell a step that is too large from a leak that filled the device."
    others = [
        _mention(match, other, chosen)
        for match, other in explained.items()
        if match.message.form not in _SECONDARY_FORMS
        and (other.cause != oom.cause or other.requested_bytes not in (None, oom.requested_bytes))
    ]
    if latest := list(dict.fromkeys(others))[-_MOST_OTHERS:]:
        yield f"The log has other errors, among them: {'; '.join(latest)}."


def _diagnosis(ended: Ending, oom: OutOfMemory | None, limits: Sequence[str]) -> Diagnosis:
    return Diagnosis(
        verdict="problem" if oom else "unknown",
        steps=0,
        step_source=None,
        ended=ended,
        devices=(),  # a message gives no peak
        findings=(),
        oom=oom,
        limits=tuple(limits),
    )


def diagnose_log(log: Log) -> Diagnosis:
    was_cancelled = Clue.CANCELLED in log.clues
    explained = {
        match: _explain(_with_kill_figures(match, log.matches), log.clues)
        for match in log.matches
        if not (was_cancelled and match.message.form is Form.SIGKILL)
    }
    cancellation = ["Slurm ended the job at its time limit, or pre-empted it."] * was_cancelled
    if not explained:
        if was_cancelled:
            return _diagnosis("killed", None, ["No out-of-memory error was found.", *cancellation])
        return _diagnosis("unknown", None, [_NOTHING_FOUND])
    chosen = max(
        explained, key=lambda match: (_precedence(match, explained[match]), match.position)
    )
    if chosen.message.form in KILLS and explained[chosen].cause != "unknown":
        # Several lines tell of one kill. Take the last one that has figures.
        with_figures = (match for match in explained if _is_kill_with_figures(match.message))
        chosen = max(with_figures, key=lambda match: match.position, default=chosen)
    oom = explained[chosen]
    if chosen.rank is not None:
        oom = dataclasses.replace(oom, details=(*oom.details, f"reported by rank {chosen.rank}"))
    ended: Ending = "killed" if was_cancelled or chosen.message.form in KILLS else "error"
    return _diagnosis(ended, oom, [*cancellation, *_limits(chosen, explained)])
