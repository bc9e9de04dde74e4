"""Takes the place of a job that has called os.exec*, whose new program runs as its child.

It is run as a script: stand_in.py CHILD STATUS. It ends as the child does, with STATUS for 0.
"""

import contextlib
import os
import resource
import signal
import sys

# Ctrl-Z must stop both processes.
_HELD = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


def hold_signals() -> None:
    """They stay held through exec, so that none is lost before it can be passed on."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD)


def _wait_for(child: int) -> int:
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        received = signal.sigwaitinfo(_HELD)
        if received.si_code <= 0:  # sent by a process; the terminal's reach the child as well
            os.kill(child, received.si_signo)
    return os.waitstatus_to_exitcode(ended[1])


def _die_of(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    sys.exit(128 + number)  # a container's first process is immune


if __name__ == "__main__":
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    own = _wait_for(int(sys.argv[1]))
    if own < 0:
        _die_of(-own)
    sys.exit(own or int(sys.argv[2]))
