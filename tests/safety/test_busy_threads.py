"""A scan never reads a tensor that another thread may be changing, and never hangs the job."""

import sys
import threading

import pytest

from tensorblame.record.torch_api.operations import _called_attribute

# `resize_` calls back into Python from inside the operation, and stays there until it is told.
STUCK_IN_AN_OPERATION = """
    from torch.utils._python_dispatch import TorchDispatchMode

    class Stuck(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            has_begun.set()
            may_end.wait()
            return function(*arguments, **(keywords or {}))

    def work():
        with Stuck():
            torch.add(tensor, 1, out=tensor)

    def collect(*arguments, **keywords):
        reads.append(may_end.is_set())
        return collect_hidden(*arguments, **keywords)

    from tensorblame.record.scan import heap
    collect_hidden, heap.collect_hidden = heap.collect_hidden, collect
    tensor, has_begun, may_end, reads = torch.ones(4), threading.Event(), threading.Event(), []
    train, kept = trainer(), []
"""


def test_no_tensor_is_read_during_a_long_operation(launch):
    program = f"""{STUCK_IN_AN_OPERATION}
    with tensorblame.profile() as run:
        reads.clear()
        (thread := threading.Thread(target=work)).start()
        has_begun.wait()
        for step in range(60):
            train()
            kept.append(torch.ones(1 << 16))
            if step == 12:
                may_end.set(), thread.join()
    print(set(reads), holders_in(run.report()))
    """
    assert launch(program).stdout == "{True} ['kept[*]']\n"


def test_a_job_that_could_never_be_scanned_is_not_called_healthy(launch):
    program = f"""{STUCK_IN_AN_OPERATION}
    with tensorblame.profile() as run:
        (thread := threading.Thread(target=work)).start()
        has_begun.wait()
        for _ in range(20):
            train()
    may_end.set(), thread.join()
    print(run.report().verdict, *run.report().limits)
    """
    told = launch(program).stdout
    assert told.startswith("unknown") and "another thread was inside a PyTorch operation" in told


def test_a_thread_that_only_waits_does_not_prevent_scans(launch):
    program = """
        future = torch.futures.Future()
        with tensorblame.profile() as run:
            (thread := threading.Thread(target=future.wait)).start()
            leak()
            future.set_result(None), thread.join()
        print(holders_in(run.report()), run.report().limits)
    """
    assert launch(program).stdout == "['kept[*]'] ()\n"


def test_threads_are_held_for_as_long_as_tensors_are_read_and_no_longer(launch):
    """A hold ends after ten seconds, in case the scan needs a lock that a held thread has."""
    program = """
        from tensorblame.record.torch_api.operations import BusyError, tensors_at_rest

        def work():
            while not done.is_set():
                counter.add_(1)

        def moves_within(seconds):
            before = values[0]
            time.sleep(seconds)
            return bool(values[0] != before)

        def look(_):
            with tensors_at_rest(5):
                print(moves_within(10.5))
            print(moves_within(1))
            try:
                with tensors_at_rest(5):
                    print("read")
            except BusyError:
                print("refused")

        counter, done = torch.zeros(1, dtype=torch.long), threading.Event()
        values = counter.numpy()
        leave_out_heap_walks()
        with recording():
            (thread := threading.Thread(target=work)).start()
            tensorblame.extension.core.call_paused(look)
            done.set(), thread.join()
    """
    assert launch(program).stdout == "False\nTrue\nrefused\n"


class Caller:
    def __getattr__(self, name):
        return lambda *_, **__: _called_attribute(sys._getframe(1))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("work.wait()", "wait"),
        ("work.wait(timeout)", "wait"),
        ("work.wait(timeout=timeout)", "wait"),
        ("work.set_(threading.current_thread().name)", "set_"),
        ("work.set_(work.wait)", "set_"),
        ("work.set_(work.wait(), 1)", "set_"),
        ("[work][0].get(timeout + 1, key=str(timeout))", "get"),
        ("function(work.wait)", None),
        ("function()", None),
    ],
)
def test_the_method_that_a_frame_is_calling(call, name):
    names = {"work": Caller(), "timeout": 1, "threading": threading, "function": Caller().any}
    exec(f"def caller(): return {call}", names)
    assert names["caller"]() == name
