"""Jobs that end in unusual ways or places."""

import os
import pkgutil
import signal
import sys
import threading
import time
from unittest.mock import patch

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks as optimizer_hooks

import tensorblame
from programs import main
from programs.jobs import during_scans, holders_in, leak, leave_out_heap_walks
from tensorblame import holders


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


ENDINGS = {
    "os._exit": lambda: os._exit(5),
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "sys.exit": lambda: sys.exit(6),
    "ctrl-c": lambda: (press_ctrl_c(), time.sleep(100)),
}


def end_inside_profile(ending):
    with tensorblame.profile("run.tbt"):
        leak()
        ENDINGS[ending]()


def ctrl_c_inside(function):
    def interrupt(*args, **kwargs):
        interruption.stop()
        press_ctrl_c()
        time.sleep(0.05)
        return original(*args, **kwargs)

    def state():
        return os.listdir("/proc/self/fd"), threading.excepthook, [*optimizer_hooks.values()]

    leave_out_heap_walks()
    original = pkgutil.resolve_name(function)
    (interruption := patch(function, interrupt)).start()
    before = state()
    try:
        with tensorblame.profile():
            leak(14 if "due" in function else 1)
    except KeyboardInterrupt:
        print("interrupted", state() == before)
    with tensorblame.profile() as run:
        leak(3)
    print(run.report().steps)


def ctrl_c_in_the_last_scan():
    leak()
    during_scans(press_ctrl_c)


def ctrl_c_at_shutdown():
    def linger():
        while "_shutdown" not in str(sys._current_frames()[threading.main_thread().ident]):
            time.sleep(0.01)
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.5)

    leak()
    threading.Thread(target=linger).start()


def deep_stack():
    def descend(depth):
        return descend(depth - 1) if depth else leak()

    def work():
        with tensorblame.profile() as run:
            descend(20_000)
        print(holders_in(run.report()))

    sys.setrecursionlimit(21_000)
    threading.stack_size(256 << 20)  # CPython 3.10 recurses in C
    threading.Thread(target=work).start()


def at_the_recursion_limit():
    def descend():
        """Tries at each depth on the way back, until there is room to begin."""
        try:
            return descend()
        except RecursionError:
            failures.append(None)
        with run:
            kept.append(torch.ones(1 << 20))
        return run.report(), holders()

    failures, kept, run, limit = [], [], tensorblame.profile(), sys.getrecursionlimit()
    report, held = descend()
    assert len(failures) < 8 and sys.getrecursionlimit() == limit, failures
    print(len(kept), report.devices[0].live_bytes >> 20, held[0].holder)


if __name__ == "__main__":
    main(globals())
