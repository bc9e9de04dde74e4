"""Checks for test suites, so that a fixed leak stays fixed, and a peak stays low."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from tensorblame import api
from tensorblame.analysis import budget
from tensorblame.analysis.lines import users_frame
from tensorblame.analysis.run_index import RunIndex
from tensorblame.diagnose.rules import assess, diagnosis_of
from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.leaks.rare import rare_rises
from tensorblame.leaks.thresholds import FEWEST_STEPS, TEST
from tensorblame.model.diagnosis import Finding, is_leak
from tensorblame.model.trace import StepKind, Trace
from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.record.scan.pause import progress
from tensorblame.render.budget import render_excess, render_unknown
from tensorblame.render.text import render_text
from tensorblame.session.ownership import Owner, session
from tensorblame.units import parse_size
from tensorblame.wording.limits import word_limit

__all__ = ["assert_max_peak", "assert_no_leak"]
__tracebackhide__ = True  # pytest leaves this module's frames out

_DETAIL = Detail(kernels=False, is_thorough=True)
_WARM_UP_STEPS, _MOST_ROUNDS = 3, 10
_UNKNOWN = "It is unknown whether memory grows."


def _run_as_one_step(step: Callable[[], object]) -> None:
    before = progress().ticks
    step()
    after = progress()
    if after.ticks == before or after.step_kind != StepKind.MARK:  # else @step has marked it
        core.mark_step()


def _check_step(step: object, owner: Owner) -> None:
    if not api.is_plain_function(step):
        raise TensorblameError(
            f"{owner.value} needs a plain function, whose work is done when it returns, "
            "such as `lambda: train_step(batch)`."
        )


def _warm_up(step: Callable[[], object]) -> None:
    session.reserve(Owner.ASSERT_NO_LEAK)
    try:
        for _ in range(_WARM_UP_STEPS):
            step()
    finally:
        session.cancel_reservation(Owner.ASSERT_NO_LEAK)


@contextlib.contextmanager
def _recorder(step: Callable[[], object], owner: Owner) -> Iterator[Callable[[int], Trace]]:
    """Gives a function that records so many more steps, and returns the trace so far."""

    def record(steps: int) -> Trace:
        for _ in range(steps):
            _run_as_one_step(step)
        return recording.snapshot()  # its scan counts as one between steps, unlike that of stop()

    gc.collect()
    recording = session.start(owner, Recording(detail=_DETAIL))
    try:
        yield record
    finally:
        session.release(recording)


def _at_marks_only(trace: Trace) -> Trace:
    """What a step collects in loops of its own, and gives back before it ends, is no growth."""
    samples = []
    changes: dict[int, tuple[int, int, int]] = {}
    for sample in trace.samples:
        changes |= {change[0]: change for change in sample.changes}
        if sample.kind is StepKind.MARK:
            samples.append(replace(sample, changes=list(changes.values())))
            changes = {}
    return replace(trace, samples=samples)


def _fails(finding: Finding) -> bool:
    """What was there before the recording neither grows nor has an allocating line."""
    is_garbage = finding.kind == "cycle" and bool(finding.allocated_at)
    return is_leak(finding) or finding.undecided or (finding.severity == "problem" and is_garbage)


def _check_findings(trace: Trace) -> None:
    found = assess(trace, TEST)
    found.candidates = [one for one in found.candidates if _fails(one.finding)]
    if found.candidates:
        raise AssertionError(render_text(replace(diagnosis_of(found), ended="finished")))
    # The recording's own limits are mostly on detail, such as kernel times, and hide no growth.
    harmless = () if trace.info.had_fault else trace.info.limits
    if reasons := [word_limit(limit) for limit in found.limits if limit not in harmless]:
        raise AssertionError(" ".join([_UNKNOWN, *reasons]))


def _watch(record: Callable[[int], Trace], steps: int) -> tuple[Trace, Exception | None]:
    """Runs on while tensors have risen too seldom to be judged. The error is that of a further
    step, which may have input only for those that were asked for."""
    done, more = 0, steps
    while True:
        try:
            trace = _at_marks_only(record(more))  # from one line, so that the stacks stay the same
        except Exception as error:
            if not done:
                raise
            return _at_marks_only(record(0)), error.with_traceback(None)
        done += more
        needs = (each.steps_to_settle(_WARM_UP_STEPS) for each in rare_rises(trace, steps))
        if (more := min(max(needs, default=0), steps * _MOST_ROUNDS - done)) <= 0:
            return trace, None
        if done == steps:
            _check_findings(trace)  # before a plain leak takes any more memory


def _check_rare_rises(trace: Trace, steps: int, error: Exception | None) -> None:
    for each in rare_rises(trace, steps):
        if each.may_go_on and len(each.steps) < TEST.any_size_from:
            frame = users_frame(trace, trace.sites[each.site])
            where = f" from {os.path.basename(frame.file)}:{frame.line}" if frame else ""
            raise AssertionError(
                f"{_UNKNOWN} Tensors{where} rose {len(each.steps)} times in {trace.steps} steps, "
                "and may go on. Raise `steps`."
            ) from error


def assert_no_leak(step: Callable[[], object], *, steps: int = 20) -> None:
    """Call `step()` a few times to warm up, then `steps` times more, and fail if memory grows.

    It goes on, to at most ten times `steps`, while tensors have risen too seldom to be judged.
    The AssertionError has the finding as its message. It is also raised if growth cannot be judged.
    """
    _check_step(step, Owner.ASSERT_NO_LEAK)
    if not isinstance(steps, int) or steps < FEWEST_STEPS:
        raise TensorblameError(
            f"assert_no_leak() needs at least {FEWEST_STEPS} steps to tell a leak from warm-up, "
            f"not {steps!r}."
        )
    _warm_up(step)
    with _recorder(step, Owner.ASSERT_NO_LEAK) as record:
        trace, error = _watch(record, steps)
    _check_findings(trace)
    _check_rare_rises(trace, steps, error)


def _bytes_in(limit: object) -> int:
    count = parse_size(limit) if isinstance(limit, str) else limit
    if type(count) is not int or count <= 0:
        raise TensorblameError(
            f'assert_max_peak() needs a whole number of bytes above 0, or a size such as "2GiB", '
            f"not {limit!r}."
        )
    return count


def assert_max_peak(
    step: Callable[[], object], limit: int | str, *, steps: int = 3, count_existing: bool = True
) -> None:
    """Call `step()` `steps` times, and fail if tensors on the fullest device ever pass `limit`.

    Tensors that were there before count, unless `count_existing` is false. The AssertionError says
    what was at the peak. It is also raised if the peak cannot be judged.
    """
    _check_step(step, Owner.ASSERT_MAX_PEAK)
    most = _bytes_in(limit)
    if type(steps) is not int or steps < 1:
        raise TensorblameError(f"assert_max_peak() needs at least 1 step, not {steps!r}.")
    with _recorder(step, Owner.ASSERT_MAX_PEAK) as record:
        trace = record(steps)
    usage = budget.fullest(trace, counts_earlier=count_existing)
    if usage and usage.bytes > most:
        peak = RunIndex(trace).composer.at_peak(usage.device)
        raise AssertionError(render_excess(usage, most, peak, counts_earlier=count_existing))
    if (doubts := budget.doubts(trace, usage)) or usage is None or usage.refused:
        raise AssertionError(render_unknown(usage, most, doubts))
