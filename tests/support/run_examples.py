"""Runs each script in a fork of one process that has imported torch, and in the script's folder.

A script's functions named test_* are then called. Its output goes to a file beside it, and its
exit status is printed.
"""

import os
import runpy
import sys

import torch  # noqa: F401


def become(script):
    os.chdir(os.path.dirname(script))
    with open("output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = [script]
    for name, value in runpy.run_path(script, run_name="__main__").items():
        if name.startswith("test_"):
            value()
    sys.exit()  # not os._exit(), as a report may come at exit


for script in sys.argv[1:]:
    if not (child := os.fork()):
        become(script)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
