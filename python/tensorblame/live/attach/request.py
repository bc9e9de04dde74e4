"""One request to a job, from the folder that carries it to the trace that comes back."""

import contextlib
import fcntl
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tensorblame.live.attach import bootstrap, debugger
from tensorblame.live.attach.bootstrap import ANSWER, DONE, FAILED, REQUEST, STOP
from tensorblame.live.attach.target import Target

PATIENCE = 30.0  # seconds for the job to take the request up, after which it has expired
_RETRIES = (2, 8, 16)  # seconds after the first try
_NAP = 0.05
_START = "start.py"
_remote_exec = getattr(sys, "remote_exec", None)  # since 3.14

# All that runs on a thread of the job's own. The mark proves that the file is still ours, as anyone
# could make one of that name once the folder is gone.
_ON_JOBS_THREAD = """\
try:__import__('time').clock_gettime(0)<{expiry} and __import__('_thread').start_new_thread(\
__import__('builtins').exec,({on_new_thread!r},{{}}))
except(RuntimeError,MemoryError):pass
"""
_ON_NEW_THREAD = """\
try:
 with open({path!a},'rb',0)as f:t=f.read()
 t.startswith({mark!r})and exec(t)
except Exception:pass
"""


class Request:
    """A context manager. The job stops recording as soon as the block or this process ends."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._was_written = False

    def __enter__(self) -> "Request":
        self.folder = Path(tempfile.mkdtemp(prefix="tensorblame-"))
        self._lock = os.open(self.folder, os.O_RDONLY)
        return self

    def __exit__(self, *_: object) -> None:
        is_taken = self._was_written
        with contextlib.suppress(OSError):
            (self.folder / REQUEST).unlink()
            is_taken = False
        os.close(self._lock)
        if not (is_taken and self._target.is_alive) or self.answer().get("stage") in (DONE, FAILED):
            shutil.rmtree(self.folder, ignore_errors=True)

    def answer(self) -> dict[str, Any]:
        """The job's latest. It is empty before the first."""
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads((self.folder / ANSWER).read_bytes()))
        return {}

    def ask_to_stop(self) -> None:
        (self.folder / STOP).touch(exist_ok=False)

    def _write(self, name: str, text: str) -> str:
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        if os.geteuid() != self._target.uid:
            os.chown(path, self._target.uid, self._target.gid)
        return str(path)

    def _prepare(self, options: Mapping[str, object]) -> str:
        """Returns the text that makes the job read the request."""
        target, mark = self._target, f"#{os.urandom(16).hex()}"
        seen_by_job = f"/proc/{target.pid}/root{self.folder}"
        if not (os.path.exists(seen_by_job) and self.folder.samefile(seen_by_job)):
            raise target.refusal(
                f"it does not share {self.folder.parent} with this command. Run it where the job "
                "runs, as with `docker exec` or `srun --overlap`, or set TMPDIR to a shared folder."
            )
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        package, standard = Path(__file__).parents[2], sys.stdlib_module_names & {*sys.modules}
        call = f"serve{(str(self.folder), str(package), [*standard], options)!a}"
        source = Path(bootstrap.__file__).read_text(encoding="utf-8")
        path = self._write(REQUEST, f"{mark}\n{source}\n{call}\n")
        self._was_written = True
        on_new_thread = _ON_NEW_THREAD.format(path=path, mark=mark.encode())
        expiry = int(time.time() + PATIENCE) + 1
        text = _ON_JOBS_THREAD.format(expiry=expiry, on_new_thread=on_new_thread)
        self._write(_START, text)
        if os.geteuid() != target.uid:
            os.chown(self.folder, target.uid, target.gid)  # last, as it then can be changed
        return text

    def deliver(self, options: Mapping[str, object], show: Callable[[float], None]) -> None:
        """Returns once the job has the request, whose options are those of guest.record. `show`
        gets the seconds waited so far."""
        target = self._target
        try:
            text = self._prepare(options)
            if _remote_exec:
                self._deliver_by_python(_remote_exec, text, show)
            else:
                debugger.queue_text(target, text, interrupts_wait=False)
                self._wait(text, show)
        except (OSError, RuntimeError) as error:
            raise target.refusal(str(error) if target.is_alive else "it has ended") from None

    def _deliver_by_python(
        self, remote_exec: Callable[[int, str], None], text: str, show: Callable[[float], None]
    ) -> None:
        """Only the main thread takes it, and would complain if it woke to find the file gone."""
        try:
            remote_exec(self._target.pid, str(self.folder / _START))
            self._wait(text, show)
        finally:
            with contextlib.suppress(OSError, RuntimeError):
                remote_exec(self._target.pid, os.devnull)

    def _wait(self, text: str, show: Callable[[float], None]) -> None:
        target, began, retries = self._target, time.monotonic(), list(_RETRIES)
        while (self.folder / REQUEST).exists():
            show(waited := time.monotonic() - began)
            if not target.is_alive:
                raise target.refusal("it has ended")
            if waited > PATIENCE:
                raise target.refusal(self._why_no_answer())
            if retries and waited > retries[0] and debugger.has_gdb():
                del retries[0]
                debugger.queue_text(target, text, interrupts_wait=True)
            time.sleep(_NAP)

    def _why_no_answer(self) -> str:
        remedy = "" if debugger.has_gdb() else " If it waits for other threads, install gdb."
        return (
            f"its main thread ran no Python code in {PATIENCE:g} seconds. It is blocked, or in a "
            f"long call. The request has expired.{remedy}{self._target.children_hint()}"
        )
