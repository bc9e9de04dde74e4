"""What `attach` says of a process that it cannot attach to."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading

import pytest

from support import cli
from tensorblame.errors import TensorblameError
from tensorblame.live.attach import target
from tensorblame.live.attach.target import Target, mappings_of

OWNER, NOBODY = 1000, 65534
# From outside, a process has torch if it has mapped a file of that name.
WAIT = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); print(); input()"
AS_IF_TORCH = "import mmap; f = open('libtorch_python.so', 'r+b'); m = mmap.mmap(f.fileno(), 0); "


@pytest.fixture
def start(tmp_path):
    (tmp_path / "libtorch_python.so").write_bytes(b"\0")
    with contextlib.ExitStack() as processes:

        def start(*command, **variables):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            options = {"cwd": tmp_path, "env": os.environ | variables, "stderr": subprocess.DEVNULL}
            process = processes.enter_context(subprocess.Popen(command, **options, **pipes))
            assert process.stdout.readline() == b"\n"
            return process.pid

        yield start


def refusal(pid):
    with pytest.raises(TensorblameError) as caught:
        Target(pid)
    return str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["999999999"], "there is no process 999999999"),
        (["train.py"], "'train.py' is not a process id"),
        (["0"], "'0' is not a process id"),
        (["--seconds", "nan", "999999999"], "'nan' is not a number of seconds"),
        (["-o", "-", "999999999"], "-o needs the name of a file"),
    ],
)
def test_bad_arguments(arguments, message):
    done = cli("attach", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_what_is_no_job(start):
    assert "it is sh, not Python" in refusal(start("sh", "-c", "echo; read line"))
    assert refusal(start(sys.executable, "-c", WAIT)).endswith("it has not imported torch.")
    assert "this command itself" in refusal(os.getpid())
    is_done = threading.Event()
    thread = threading.Thread(target=is_done.wait)
    thread.start()
    try:
        assert f"a thread of the process {os.getpid()}" in refusal(thread.native_id)
    finally:
        is_done.set()


@pytest.mark.parametrize(
    ("prelude", "reason"),
    [("", "it has not imported torch"), (AS_IF_TORCH, "it only launches the job")],
    ids=["supervisor", "torchrun"],
)
def test_a_launcher_has_its_children_named(start, prelude, reason):
    child = [sys.executable, "-c", AS_IF_TORCH + WAIT]
    launch = (
        f"import os, subprocess; os.putenv('TORCHELASTIC_RUN_ID', '1'); subprocess.run({child})"
    )
    message = refusal(start(sys.executable, "-c", prelude + launch))
    assert reason in message
    assert Target(int(message.rpartition("tensorblame attach ")[2]))


def test_another_python_is_named(start, tmp_path):
    """It is a copy of this one's executable, or of its library."""
    own = mappings_of(os.getpid())
    name = [mapping for mapping in own if mapping.start <= id(None)][-1].name
    with open("/proc/self/maps") as maps:
        path = next(line.split(maxsplit=5)[5].strip() for line in maps if f"/{name}\n" in line)
    copy = shutil.copy(path, tmp_path)
    python, variables = (sys.executable, {"LD_PRELOAD": copy}) if "lib" in name else (copy, {})
    pid = start(python, "-c", AS_IF_TORCH + WAIT, PYTHONHOME=sys.base_prefix, **variables)
    assert "it runs another Python" in refusal(pid)
    assert refusal(pid).endswith(f"{python} -m tensorblame attach {pid}")


@pytest.mark.parametrize(
    ("user", "scope", "remedy"),
    [
        (0, "1", "--cap-add SYS_PTRACE"),
        (NOBODY, "0", "Attach as that user"),
        (OWNER, "1", "sudo sysctl kernel.yama.ptrace_scope=0"),
        (OWNER, "3", "until a reboot"),
    ],
)
def test_missing_rights_are_named(start, tmp_path, monkeypatch, user, scope, remedy):
    def deny(self):
        self.uid = OWNER
        raise PermissionError

    pid = start(sys.executable, "-c", AS_IF_TORCH + WAIT)
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(target, "_YAMA", str(tmp_path / "scope"))
    monkeypatch.setattr(Target, "_check_rights", deny)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert remedy in refusal(pid)
