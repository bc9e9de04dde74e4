"""Runs programs in processes of their own, where a crash or a hang fails only one test.

Each is a fork of fork_server.py, which saves the seconds that importing torch takes.
faulty_disk.c is loaded into them, and does nothing unless a DISK_* variable is set.
So is the guard of `fit`, which does nothing until a fork becomes a probe.
"""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from support import command_line, environment
from tensorblame.record.probe.guard import LIBRARY as GUARD

HERE = Path(__file__).parent
_TIMEOUT = 240


class Launcher(subprocess.Popen):
    def __init__(self, folder, *arguments):
        library = folder / "faulty_disk.so"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        build = [*compiler, "-shared", "-fPIC", HERE / "faulty_disk.c", "-o", library, "-ldl"]
        subprocess.run(build, check=True)
        preload = f"{os.environ.get('LD_PRELOAD', '')} {library} {GUARD}"
        # After torch.set_num_threads, autograd's threads in a fork would race to rebuild its pool.
        super().__init__(
            [sys.executable, HERE / "fork_server.py", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment(
                LD_PRELOAD=preload,
                PYTHONFAULTHANDLER="1",
                OMP_NUM_THREADS="1",
                PYTORCH_NVML_BASED_CUDA_CHECK="1",
            ),
        )

    def run(self, folder, *arguments, status=0, typed="", **variables):
        """As `python ARGUMENTS` in that folder, and checks the exit status."""
        streams = [folder / name for name in ("stdin", "stdout", "stderr")]
        for stream, content in zip(streams, (typed, "", ""), strict=True):
            stream.write_text(content)
        request = {
            "arguments": command_line(*arguments),
            "folder": folder,
            "streams": streams,
            "environment": {name: str(value) for name, value in variables.items()},
        }
        self.stdin.write(f"{json.dumps(request, default=str)}\n".encode())
        child = int(self.stdout.readline())
        has_ended = select.select([self.stdout], [], [], _TIMEOUT)[0]
        with contextlib.suppress(ProcessLookupError):  # ends its workers too
            os.killpg(child, signal.SIGKILL if has_ended else signal.SIGABRT)
        code = int(self.stdout.readline())
        done = subprocess.CompletedProcess(arguments, code, *(s.read_text() for s in streams[1:]))
        # Triton's bindings complain at exit of what the fork server has frozen.
        done.stderr = done.stderr.partition("nanobind: leaked")[0]
        assert has_ended, f"It hangs:\n{done.stderr}"
        assert code == status, done.stderr
        return done
