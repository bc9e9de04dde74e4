"""Imports torch once, and then forks a process for each program that it is asked to run.

A program ends as any Python process does, with its atexit handlers and the interpreter's shutdown.
Each line of input is a request. The answers are the child's process id, and then its status.
Its arguments name more modules to import first. Without --whole-heap among them, scans leave out
what the libraries made on import.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys

import torch
from library_heap import LibraryHeap

import tensorblame.api
import tensorblame.cli.main
import tensorblame.record.attachment  # noqa: F401


def serve():
    """Returns only in a child."""
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def become(request):
    os.setsid()
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for fd, path in enumerate(request["streams"]):
        opened = os.open(path, os.O_RDWR)
        os.dup2(opened, fd)
        os.close(opened)
    sys.argv[:] = request["arguments"]
    sys.path[0] = os.path.dirname(sys.argv[0]) or request["folder"]  # as Python does


gc.disable()  # imports leave little garbage
torch.optim.SGD([torch.zeros(1)])  # which imports Dynamo
for name in sys.argv[1:]:
    if name != "--whole-heap":
        importlib.import_module(name)
# It has kept these imports from initialising CUDA, which no child could then use.
del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]
if "--whole-heap" not in sys.argv:
    libraries = LibraryHeap()
    libraries.take_in_new_imports()
    libraries.hide()
del sys.modules["library_heap"]  # which would count as one of the program's files
gc.collect()
gc.freeze()  # spares each child from copying the whole heap in its collections
gc.enable()
become(serve())
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    runpy.run_path(sys.argv[0], run_name="__main__")
