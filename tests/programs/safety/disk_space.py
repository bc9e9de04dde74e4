"""Jobs on a disk that is small or fills up. faulty_disk.c reads the DISK_* variables."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch

import tensorblame
from programs import main
from programs.jobs import churn, kill_self, leak, leave_out_heap_walks, quick_leak
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.session.ownership import session


def fill(mebibytes):
    """Returns the trace's greatest size meanwhile. Notes fill it far sooner than events do."""
    sizes = []
    for _ in range(mebibytes * 64):
        core.note("filler", bytes(1 << 14))
        torch.empty(1)
        sizes.append(os.path.getsize(session.current.file.path))
    core.flush()
    return max(sizes)


def let_it_look():
    time.sleep(1.5 if "DISK_TYPE" in os.environ else 0.3)
    for _ in range(100):
        torch.empty(1)


def size_and_peak(mebibytes):
    leave_out_heap_walks()
    print(fill(mebibytes), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def size(mebibytes):
    leave_out_heap_walks()
    print(fill(mebibytes))


def leak_until_killed():
    churn(30_000)
    leak()
    kill_self()


def disk_fills_after(mebibytes):
    leave_out_heap_walks()
    before = fill(mebibytes)
    os.environ["DISK_FREE"] = str(20 << 20)
    let_it_look()
    print(before, fill(1))


def limited_file_size():
    leave_out_heap_walks()
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    fill(5)


def no_path():
    leave_out_heap_walks()
    with tensorblame.profile() as run:
        leak()
    print(run.report().verdict)
    tensorblame.install_postmortem()
    torch.empty(1)
    tensorblame.step(leak)()
    print("(deleted)" in Path("/proc/self/maps").read_text())


def leak_before_and_after_churn():
    quick_leak()
    churn(60_000)
    time.sleep(0.05)
    leak()


def end_after_filling(ending):
    leave_out_heap_walks()
    _kept = [torch.empty(1) for _ in range(60_000)]
    print(read_trace("run.tbt").ended, flush=True)
    if ending == "killed":
        kill_self()
    if ending == "error":
        raise ZeroDivisionError


def leak_and_exit(status):
    quick_leak()
    print("done")
    sys.exit(status)


if __name__ == "__main__":
    main(globals())
