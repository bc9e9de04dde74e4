"""A trace that fails under its mapping never ends the job, and the program's SIGBUS is its own."""

import os
import shlex
import signal
import subprocess

import pytest
from traces import STOPPED, rates_in, trace_in, warnings_of

from programs.safety import bus_errors
from support import PROGRAMS
from tensorblame.report import report_on

CUT_SHORT = STOPPED.format("it was cut short, or its file system failed")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "handler.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    build = [
        *compiler,
        "-std=c11",
        "-shared",
        "-fPIC",
        PROGRAMS / "safety/sigbus_handler.c",
        "-o",
        path,
    ]
    subprocess.run(build, check=True)
    return path


# The kernel answers a store past the end as it does one to a disk that has failed.
def test_a_trace_that_is_cut_short_keeps_its_beginning(launch, tmp_path):
    done = launch(bus_errors.cut_short)
    assert (done.stdout, warnings_of(done)) == ("problem\n", [CUT_SHORT])
    trace = trace_in(tmp_path)
    assert (trace.ended, rates_in(report_on(trace))) == ("finished", [1 << 18])


def test_a_trace_that_is_emptied_and_written_over(launch_recorded, tmp_path):
    done = launch_recorded(bus_errors.written_over)
    assert (done.stdout, warnings_of(done)) == ("done\n", [CUT_SHORT])
    assert (tmp_path / "run.tbt").read_text() == "notes " * 20


@pytest.mark.parametrize("change", bus_errors.CHANGES)
def test_whatever_the_program_has_done_to_sigbus(launch_recorded, library, change):
    done = launch_recorded(bus_errors.emptied_after, change, LIBRARY=library)
    assert (done.stdout, warnings_of(done)) == ("done\n", [CUT_SHORT])
    assert "Fatal" not in done.stderr


def test_a_thread_that_was_born_with_sigbus_blocked(launch_recorded):
    done = launch_recorded(bus_errors.emptied_on_a_blocked_thread)
    assert (done.stdout, warnings_of(done)) == ("True\n", [CUT_SHORT])


def test_every_event_outlives_kill_9_under_the_programs_handler(launch_recorded, tmp_path):
    launch_recorded(bus_errors.killed_under_a_handler, status=-signal.SIGKILL)
    assert [site.calls for site in trace_in(tmp_path).sites] == [777]


@pytest.mark.parametrize("is_earlier", [True, False])
@pytest.mark.parametrize(
    ("handler", "cause", "status", "printed"),
    [
        ("none", "fault", -signal.SIGBUS, ""),
        ("none", "sent", -signal.SIGBUS, ""),
        ("faulthandler", "fault", -signal.SIGBUS, "Fatal Python error: Bus error"),
        ("ignored", "sent", 0, ""),
        ("ignored", "fault", -signal.SIGBUS, ""),
        ("prints", "sent after a child", 0, "mine"),
        ("prints again", "sent", 0, "mine"),
        ("library", "fault", 99, ""),
        ("blocked", "waited for", 0, "SIGBUS"),
    ],
)
def test_the_programs_own_sigbus_is_its_own(
    launch, library, is_earlier, handler, cause, status, printed
):
    done = launch(bus_errors.own_sigbus, handler, is_earlier, cause, status=status, LIBRARY=library)
    assert done.stderr.partition("\n")[0] == printed
