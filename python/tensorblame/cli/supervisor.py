"""Runs a job as a child, so that something is left to report when the job is killed.

supervisor     has the process id that the caller knows, and ends as the job does
  job          gets each signal once, and dies with the supervisor
  witness      tells which signals went to all three, and reports if the supervisor is killed
"""

import contextlib
import functools
import os
import posix
import resource
import signal
import sys
import time
from collections.abc import Callable

from tensorblame.extension import core
from tensorblame.formats.tbt.liveness import is_alive
from tensorblame.record.system.ranks import forget_fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# Ctrl-Z must stop all three.
_HELD = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_POLL_SECONDS = 1
_SAME_MOMENT = 0.05  # seconds, within which a sender that signals each process reaches the witness
_DISMISSED = 0

# Takes the job's exit code, which is negative for a signal. It returns the status in place of 0.
Conclude = Callable[[int], int]


class _Witness:
    def __init__(self, job: int, conclude: Conclude) -> None:
        (questions, self._questions), (self._answers, answers) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._questions)
                self._serve(questions, answers)
                _wait_until_dead(job)
                conclude(-signal.SIGKILL)
            finally:
                os._exit(0)
        os.close(questions)
        os.close(answers)

    @staticmethod
    def _serve(questions: int, answers: int) -> None:
        """Returns if the supervisor is killed."""
        with contextlib.suppress(BrokenPipeError):
            while question := os.read(questions, 1):
                if question[0] == _DISMISSED:
                    os._exit(0)
                os.write(answers, b"y" if signal.sigtimedwait(question, _SAME_MOMENT) else b"n")

    def also_got(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            os.write(self._questions, bytes([number]))
            return os.read(self._answers, 1) == b"y"
        return False

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._questions, bytes([_DISMISSED]))
            os.waitpid(self._pid, 0)


def _wait_until_dead(pid: int) -> None:
    while is_alive(pid):
        time.sleep(0.01)


def _reap(job: int) -> int | None:
    """Its exit code, once it has one. A container's first process also inherits orphans."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == job:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _wait_for(job: int, witness: _Witness | None, poll: Callable[[], object]) -> int:
    while (code := _reap(job)) is None:
        if (received := signal.sigtimedwait(_HELD, _POLL_SECONDS)) is None:
            poll()
        elif (number := received.si_signo) != signal.SIGCHLD:
            if went_to_all := witness and witness.also_got(number):
                signal.sigtimedwait([number], 0)  # `timeout` signals this process, and then all
            if not went_to_all or os.getpgid(job) != os.getpgrp():
                os.kill(job, number)
    return code


def _end_as(code: int) -> "NoReturn":
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(128 - code if code < 0 else code)  # a container's first process is immune


def _conclude_unless_interrupted(conclude: Conclude, code: int) -> int:
    """Only a new Ctrl-C cuts the report short."""
    signal.sigtimedwait([signal.SIGINT], 0)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        status = conclude(code)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    except KeyboardInterrupt:
        return code or -signal.SIGINT
    return code or status


def _pass_for_leader(job: int, group: int) -> None:
    """Bare, the job would lead its process group. Leaving this one would cost it the terminal."""
    setpgid, killpg = os.setpgid, os.killpg

    @functools.wraps(setpgid)
    def join_group(pid: int, leader: int, /) -> None:
        if (pid or os.getpid()) != job or leader not in (0, job):
            setpgid(pid, group if leader == job else leader)

    @functools.wraps(killpg)
    def signal_group(leader: int, number: int, /) -> None:
        killpg(group if leader == job else leader, number)

    setpgrp = functools.wraps(os.setpgrp)(lambda: join_group(0, 0))
    for module in (os, posix):
        vars(module).update(setpgid=join_group, killpg=signal_group, setpgrp=setpgrp)


def supervise(poll: Callable[[], object], conclude: Conclude) -> None:
    """Returns only in the job. `poll` is called each second while that runs, and must not raise."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    mask, supervisor = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD), os.getpid()
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would lose the status
    if (job := os.fork()) == 0:
        core.die_with_parent()
        if os.getppid() != supervisor:
            signal.raise_signal(signal.SIGKILL)
        forget_fork()
        if os.getpgrp() == supervisor:
            _pass_for_leader(os.getpid(), supervisor)
        signal.signal(signal.SIGCHLD, on_child or signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    witness = None
    with contextlib.suppress(OSError):
        witness = _Witness(job, conclude)
    code = _wait_for(job, witness, poll)
    try:
        code = _conclude_unless_interrupted(conclude, code)
    finally:
        if witness:
            witness.dismiss()
        _end_as(code)
