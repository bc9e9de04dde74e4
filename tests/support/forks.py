"""For a program that runs several jobs, and would spend most of its time on their imports."""

import gc
import os
import sys


def run_each(jobs):
    """Runs each function in a fork, in a folder of its name that gets `stdout`, `stderr` and
    `status`. One that raises ends as any Python program does."""
    gc.collect()
    gc.freeze()
    for name, job in jobs.items():
        os.mkdir(name)
        if (child := os.fork()) == 0:
            os.chdir(name)
            for fd, stream in enumerate(("stdout", "stderr"), 1):
                os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT | os.O_APPEND), fd)
            job()
            sys.stdout.flush()
            os._exit(0)
        with open(f"{name}/status", "w") as status:
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=status)
