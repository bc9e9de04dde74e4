"""Runs programs in processes of their own, where a crash or a hang fails only one test."""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_TIMEOUT = 240
_PRELUDE = """\
import gc, os, signal, sys, threading, time
import torch, tensorblame
from torch import nn
from jobs import *
"""


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    library = tmp_path_factory.mktemp("disk") / "faulty_disk.so"
    compiler = shlex.split(os.environ.get("CC", "cc"))
    build = [*compiler, "-shared", "-fPIC", HERE / "faulty_disk.c", "-o", library, "-ldl"]
    subprocess.run(build, check=True)
    preload = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    with subprocess.Popen(
        [sys.executable, HERE / "launcher.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env={**os.environ, "LD_PRELOAD": preload, "PYTHONFAULTHANDLER": "1"},
    ) as process:
        yield process


@pytest.fixture
def launch(launcher, tmp_path):
    """Runs the text as job.py, after a few imports, and checks the exit status."""

    def launch(text, *arguments, under=(), status=0, typed="", **environment):
        (tmp_path / "job.py").write_text(_PRELUDE + textwrap.dedent(text))
        streams = [tmp_path / name for name in ("stdin", "stdout", "stderr")]
        for stream, content in zip(streams, (typed, "", ""), strict=True):
            stream.write_text(content)
        request = {
            "arguments": [*under, tmp_path / "job.py", *arguments],
            "folder": tmp_path,
            "streams": streams,
            "environment": {name: str(value) for name, value in environment.items()},
        }
        launcher.stdin.write(f"{json.dumps(request, default=str)}\n".encode())
        child = int(launcher.stdout.readline())
        has_ended = select.select([launcher.stdout], [], [], _TIMEOUT)[0]
        with contextlib.suppress(ProcessLookupError):  # ends its workers too
            os.killpg(child, signal.SIGKILL if has_ended else signal.SIGABRT)
        code = int(launcher.stdout.readline())
        done = subprocess.CompletedProcess(text, code, *(s.read_text() for s in streams[1:]))
        # Triton's bindings complain at exit of what the launcher has frozen.
        done.stderr = done.stderr.partition("nanobind: leaked")[0]
        assert has_ended, f"It hangs:\n{done.stderr}"
        assert code == status, done.stderr
        return done

    return launch


@pytest.fixture
def launch_recorded(launch):
    """The same under `tensorblame run`, with the trace in run.tbt."""

    def launch_recorded(text, *arguments, flags=(), **options):
        under = ("-m", "tensorblame", "run", "-o", "run.tbt", *flags)
        return launch(text, *arguments, under=under, **options)

    return launch_recorded
