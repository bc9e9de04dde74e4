"""A trace that fails under its mapping never ends the job, and the program's SIGBUS is its own."""

import os
import shlex
import signal
import subprocess

import pytest
from traces import CHURN, KILL, QUICK_LEAK, STOPPED, rates_in, trace_in, warnings_of

from tensorblame.report import report_on

CUT_SHORT = STOPPED.format("it was cut short, or its file system failed")
START = "import ctypes, faulthandler\nleave_out_heap_walks()\n"

NATIVE = """
#include <signal.h>
#include <unistd.h>
static void leave(int number) { _exit(99); }
__attribute__((constructor)) static void install(void) { signal(SIGBUS, leave); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """It installs a handler as it is loaded, as MPI and UCX do."""
    path = tmp_path_factory.mktemp("library") / "handler.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    build = [*compiler, "-std=c11", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(build, input=NATIVE, text=True, check=True)
    return path


# The kernel answers a store past the end as it does one to a disk that has failed.
def test_a_trace_that_is_cut_short_keeps_its_beginning(launch, tmp_path):
    program = f"""
        from tensorblame.formats.tbt.header import read_header

        with tensorblame.profile("run.tbt") as run:
            {QUICK_LEAK}
            {CHURN.format(2000)}
            with open("run.tbt") as file:
                os.truncate("run.tbt", 48 + read_header(file.fileno(), "").current.length)
            {CHURN.format(60_000)}
        print(run.report().verdict)
    """
    done = launch(program)
    assert (done.stdout, warnings_of(done)) == ("problem\n", [CUT_SHORT])
    trace = trace_in(tmp_path)
    assert (trace.ended, rates_in(report_on(trace))) == ("finished", [1 << 18])


def test_a_trace_that_is_emptied_and_written_over(launch_recorded, tmp_path):
    program = f"""
        leave_out_heap_walks()
        with open("run.tbt", "w") as file:
            {CHURN.format(10)}
            file.write("notes " * 20)
        print("done")
    """
    done = launch_recorded(program)
    assert (done.stdout, warnings_of(done)) == ("done\n", [CUT_SHORT])
    assert (tmp_path / "run.tbt").read_text() == "notes " * 20


CHANGES = {
    "faulthandler off": "faulthandler.disable()",
    "faulthandler on": "faulthandler.disable(), faulthandler.enable()",
    "python": "signal.signal(signal.SIGBUS, lambda *_: os._exit(99))",
    "ignored": "signal.signal(signal.SIGBUS, signal.SIG_IGN)",
    "ctypes": "ctypes.CDLL('libc.so.6').signal(signal.SIGBUS, None)",
    "library": "ctypes.CDLL(sys.argv[1])",
    "blocked": "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())",
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_the_program_has_done_to_sigbus(launch_recorded, library, change):
    fault = "os.truncate('run.tbt', 0); torch.empty(1)"
    program = f"signal.alarm(20); torch.empty(1)\n{CHANGES[change]}\n{fault}\nprint('done')"
    done = launch_recorded(START + program, library)
    assert (done.stdout, warnings_of(done)) == ("done\n", [CUT_SHORT])
    assert "Fatal" not in done.stderr


def test_a_thread_that_was_born_with_sigbus_blocked(launch_recorded):
    program = f"""
def in_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()

def fault():
    os.truncate("run.tbt", 0), torch.empty(1)
    print(signal.SIGBUS in signal.pthread_sigmask(signal.SIG_BLOCK, []))

def unblock():  # the next thread gets this one's id
    signal.pthread_sigmask(signal.SIG_SETMASK, []), torch.empty(1)

{CHANGES["blocked"]}
in_thread(unblock), time.sleep(0.1), in_thread(fault)
"""
    done = launch_recorded(START + program)
    assert (done.stdout, warnings_of(done)) == ("True\n", [CUT_SHORT])


def test_every_event_outlives_kill_9_under_the_programs_handler(launch_recorded, tmp_path):
    changes = "\n".join(CHANGES[name] for name in ("faulthandler on", "blocked"))
    program = f"{START}{changes}\n{CHURN.format(777)}\n{KILL}"
    launch_recorded(program, status=-signal.SIGKILL)
    assert [site.calls for site in trace_in(tmp_path).sites] == [777]


FAULT = """
file = open("data", "w+b")
file.truncate(9)
mapping = __import__("mmap").mmap(file.fileno(), 9)
file.truncate(0)
mapping[0]
"""
SENT = "os.kill(os.getpid(), signal.SIGBUS)"
HANDLED = "signal.signal(signal.SIGBUS, lambda *_: os.write(2, b'mine'))"
WAITED_FOR = f"{SENT}; torch.empty(1); os.write(2, signal.sigwait([signal.SIGBUS]).name.encode())"
AFTER_A_CHILD = f"__import__('subprocess').run('true'); {SENT}"


@pytest.mark.parametrize("is_earlier", [True, False])
@pytest.mark.parametrize(
    ("handler", "cause", "status", "printed"),
    [
        ("", FAULT, -signal.SIGBUS, ""),
        ("", SENT, -signal.SIGBUS, ""),
        ("faulthandler.enable()", FAULT, -signal.SIGBUS, "Fatal Python error: Bus error"),
        (CHANGES["ignored"], SENT, 0, ""),
        (CHANGES["ignored"], FAULT, -signal.SIGBUS, ""),
        (HANDLED, AFTER_A_CHILD, 0, "mine"),
        (f"{HANDLED}; faulthandler.enable(); faulthandler.disable()", SENT, 0, "mine"),
        (CHANGES["library"], FAULT, 99, ""),
        (CHANGES["blocked"], WAITED_FOR, 0, "SIGBUS"),
    ],
    ids=range(9),
)
def test_the_programs_own_sigbus_is_its_own(
    launch, library, is_earlier, handler, cause, status, printed
):
    start = "session.start(Owner.PROFILE, Recording('run.tbt'))"
    lines = [handler, start] if is_earlier else [start, handler]
    program = "\n".join([f"{START}faulthandler.disable()", *lines, cause])
    assert launch(program, library, status=status).stderr.partition("\n")[0] == printed
