"""Jobs whose trace fails under its mapping, and jobs with a SIGBUS of their own."""

import ctypes
import faulthandler
import mmap
import os
import signal
import subprocess
import threading
import time

import torch

import tensorblame
from programs import main
from programs.jobs import churn, kill_self, leave_out_heap_walks, quick_leak
from tensorblame.formats.tbt.header import read_header
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session

CHANGES = {
    "faulthandler off": faulthandler.disable,
    "faulthandler on": lambda: (faulthandler.disable(), faulthandler.enable()),
    "python": lambda: signal.signal(signal.SIGBUS, lambda *_: os._exit(99)),
    "ignored": lambda: signal.signal(signal.SIGBUS, signal.SIG_IGN),
    "ctypes": lambda: ctypes.CDLL("libc.so.6").signal(signal.SIGBUS, None),
    "library": lambda: ctypes.CDLL(os.environ["LIBRARY"]),
    "blocked": lambda: signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()),
}
HANDLERS = CHANGES | {
    "none": lambda: None,
    "faulthandler": faulthandler.enable,
    "prints": lambda: signal.signal(signal.SIGBUS, lambda *_: os.write(2, b"mine")),
    "prints again": lambda: (HANDLERS["prints"](), faulthandler.enable(), faulthandler.disable()),
}


def cut_short():
    with tensorblame.profile("run.tbt") as run:
        quick_leak()
        churn(2000)
        with open("run.tbt") as file:
            os.truncate("run.tbt", 48 + read_header(file.fileno(), "").current.length)
        churn(60_000)
    print(run.report().verdict)


def written_over():
    leave_out_heap_walks()
    with open("run.tbt", "w") as file:
        churn(10)
        file.write("notes " * 20)
    print("done")


def emptied_after(change):
    leave_out_heap_walks()
    signal.alarm(20)
    torch.empty(1)
    CHANGES[change]()
    os.truncate("run.tbt", 0)
    torch.empty(1)
    print("done")


def emptied_on_a_blocked_thread():
    def in_thread(work):
        (thread := threading.Thread(target=work)).start()
        thread.join()

    def fault():
        os.truncate("run.tbt", 0)
        torch.empty(1)
        print(signal.SIGBUS in signal.pthread_sigmask(signal.SIG_BLOCK, []))

    def unblock():  # the next thread gets this one's id
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        torch.empty(1)

    leave_out_heap_walks()
    CHANGES["blocked"]()
    in_thread(unblock)
    time.sleep(0.1)
    in_thread(fault)


def killed_under_a_handler():
    leave_out_heap_walks()
    CHANGES["faulthandler on"]()
    CHANGES["blocked"]()
    churn(777)
    kill_self()


def read_past_the_end():
    with open("data", "w+b") as file:
        file.truncate(9)
        mapping = mmap.mmap(file.fileno(), 9)
        file.truncate(0)
        return mapping[0]


def send():
    os.kill(os.getpid(), signal.SIGBUS)


def send_and_wait():
    send()
    torch.empty(1)
    os.write(2, signal.sigwait([signal.SIGBUS]).name.encode())


CAUSES = {
    "fault": read_past_the_end,
    "sent": send,
    "waited for": send_and_wait,
    "sent after a child": lambda: (subprocess.run("true"), send()),
}


def own_sigbus(handler, is_earlier, cause):
    """The recording is still on when the program ends."""
    leave_out_heap_walks()
    faulthandler.disable()
    if is_earlier:
        HANDLERS[handler]()
    session.start(Owner.PROFILE, Recording("run.tbt"))
    if not is_earlier:
        HANDLERS[handler]()
    CAUSES[cause]()


if __name__ == "__main__":
    main(globals())
