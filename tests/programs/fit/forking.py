"""`tensorblame fit ARGS`, with each probe a fork of this process, which spares it the imports.

CUDA must not have been initialised.
"""

import atexit
import contextlib
import os
import runpy
import sys
import traceback
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

import torch._dynamo  # noqa: F401

import tensorblame.record.probe.probe  # noqa: F401
from tensorblame.cli.main import main
from tensorblame.fit.prober import Prober
from tensorblame.record.probe.start import start


class Fork(NamedTuple):
    pid: int
    server: Connection

    def wait(self):
        self.server.send(None)
        return self.server.recv()


def run_as_python(arguments):
    sys.argv[:] = arguments[1:]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        return ending.code or 0
    except BaseException as error:
        sys.last_value = error
        traceback.print_exc()
        return 1
    return 0


def become_probe(arguments, environment, output):
    try:
        os.setsid()
        os.environ.update(environment)
        with open(output, "wb") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        atexit._clear()
        start()
        if saving := sys.modules.get("safetensors.torch"):  # as if it were imported only now
            saving.serialize_file = sys.modules["safetensors"].serialize_file
        status = run_as_python(arguments)
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)
    finally:
        traceback.print_exc()
        os._exit(70)


def serve(client):
    """From one place, so that the probes' stacks are alike, as those of fresh processes are."""
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while request := client.recv():
            if not (pid := os.fork()):
                become_probe(*request)
            client.send(pid)
            client.recv()
            client.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def fork_probes():
    """From now on."""
    server, client = Pipe()
    if not os.fork():
        server.close()
        serve(client)

    def spawn(prober, arguments, environment, output):
        server.send((arguments, environment, output))
        return Fork(server.recv(), server)

    Prober.spawn = spawn


if __name__ == "__main__":
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    fork_probes()
    sys.argv[1:1] = ["fit"]
    sys.exit(main())
