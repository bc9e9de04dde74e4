"""Jobs that end in each way that `--fail-on-leak` must cope with."""

import atexit
import ctypes
import os
import signal
import sys
import threading
import time
from unittest.mock import patch

import torch

from programs import main
from programs.jobs import during_scans, leak, leave_out_heap_walks, quick_leak, trainer
from tensorblame.session import conclude, exits


def become(command):
    os.execlp("sh", "sh", "-c", command)


def exit_in_a_thread():
    threading.Thread(target=os._exit, args=[0]).start()
    time.sleep(100)


def exit_in_a_handler():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.raise_signal(signal.SIGTERM)


ENDINGS = {
    "return": lambda: None,
    "os._exit(0)": lambda: os._exit(0),
    "os._exit(5)": lambda: os._exit(5),
    "os._exit in a thread": exit_in_a_thread,
    "os._exit in a handler": exit_in_a_handler,
    "os._exit at exit": lambda: atexit.register(os._exit, 0),
    "sys.exit(256)": lambda: sys.exit(256),
    "exec": lambda: become("true"),
    "native exit": lambda: ctypes.CDLL(None).exit(0),
    "atexit run early": atexit._run_exitfuncs,
    "no diagnosis": lambda: patch.object(conclude, "report_on", None).start(),
    "out of memory": lambda: torch.empty(1 << 60),
}


def leaking(steps, ending):
    leak(steps)
    ENDINGS[ending]()


def leaking_unscanned(steps, ending):
    leave_out_heap_walks()
    if steps:
        leak(steps)
    ENDINGS[ending]()


def healthy(steps, ending):
    train = trainer()
    for _ in range(steps):
        train()
    ENDINGS[ending]()


def only_ending(ending):
    ENDINGS[ending]()


def replaced_by(command):
    leave_out_heap_walks()
    become(command)


def failed_calls_and_children():
    for call in (lambda: os.execv("missing", ["x"]), lambda: os._exit("0"), os._exit):
        try:
            call()
        except (FileNotFoundError, TypeError) as error:
            print(type(error).__name__, flush=True)
    for leave in (lambda: os._exit(0), sys.exit, lambda: become("true")):
        print(os.waitpid(os.fork() or leave(), 0)[1], flush=True)
    quick_leak()


def report_that_hangs(status):
    exits._PATIENCE_SECONDS = 1
    during_scans(lambda: ctypes.PyDLL(None).sleep(1000))  # with the GIL
    os._exit(status)


if __name__ == "__main__":
    main(globals())
