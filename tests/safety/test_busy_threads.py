"""A scan never reads a tensor that another thread may be changing, and never hangs the job."""

import sys
import threading

import pytest

from programs.safety import busy_threads
from tensorblame.record.torch_api.operations import _called_attribute


def test_no_tensor_is_read_during_a_long_operation(launch):
    assert launch(busy_threads.long_operation).stdout == "{True} ['kept[*]']\n"


def test_a_job_that_could_never_be_scanned_is_not_called_healthy(launch):
    told = launch(busy_threads.endless_operation).stdout
    assert told.startswith("unknown") and "another thread was inside a PyTorch operation" in told


def test_a_thread_that_only_waits_does_not_prevent_scans(launch):
    assert launch(busy_threads.waiting_thread).stdout == "['kept[*]'] ()\n"


def test_threads_are_held_for_as_long_as_tensors_are_read_and_no_longer(launch):
    """A hold ends after ten seconds, in case the scan needs a lock that a held thread has."""
    assert launch(busy_threads.long_read).stdout == "False\nTrue\nrefused\n"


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
