"""Jobs that close or replace the recorder's descriptors."""

import os
import sys
from pathlib import Path

import torch

import tensorblame
from programs import main
from programs.jobs import churn, leak, leave_out_heap_walks
from tensorblame.session.ownership import session

CONTENT = b"900000000 900000000 0"  # which would pass for /proc/self/statm


def take_over():
    """Makes every number that is in use a file of the program's, and returns the numbers."""
    numbers = [int(name) for name in os.listdir("/proc/self/fd") if int(name) > 2]
    os.closerange(3, 4096)
    for number in numbers:
        fd = os.open(f"{number}.txt", os.O_RDWR | os.O_CREAT)
        os.write(fd, CONTENT)
        if fd != number:
            os.dup2(fd, number)
            os.close(fd)
    churn(60_000)
    return numbers


def are_untouched(numbers):
    return {os.pread(number, 99, 0) for number in numbers} == {CONTENT}


def all_replaced(path):
    leave_out_heap_walks()
    with tensorblame.profile(path) as run:
        os.chdir(os.mkdir("results") or "results")
        numbers = take_over()
        assert os.waitpid(os.fork() or os._exit(not are_untouched(numbers)), 0)[1] == 0
        leak()
        resident = session.current.snapshot().samples[-1].host_bytes
    print(are_untouched(numbers))
    print(run.report().verdict, 0 < resident < 1 << 33)


def path_taken_too():
    leave_out_heap_walks()
    with tensorblame.profile("run.tbt") as run:
        os.rename("run.tbt", "moved.tbt")
        Path("run.tbt").write_text("mine\n")
        numbers = take_over()
        leak()
    print(are_untouched(numbers))
    print(run.report().verdict)


def standard_streams_replaced():
    leave_out_heap_walks()
    os.close(1)
    os.close(2)
    sys.files = [open(name, "w") for name in ("one", "two")]  # noqa: SIM115
    os.truncate("run.tbt", 0)
    torch.empty(1)


if __name__ == "__main__":
    main(globals())
