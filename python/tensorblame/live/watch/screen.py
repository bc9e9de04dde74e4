"""Shows a job until it ends or the user leaves: on a terminal, or as lines for a log."""

import contextlib
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live

from tensorblame.errors import encodable
from tensorblame.live.watch.job import WatchedJob
from tensorblame.live.watch.view import screen_lines, status_line
from tensorblame.render.terminal import is_terminal

_GAP, _LOG_GAP = 0.5, 10  # seconds between refreshes, and between lines that bring no news
_REST = 4  # times as long as a refresh took, since the job may need the processor

ReadKeys = Callable[[float], bytes]  # waits up to so many seconds


def _refresh(job: WatchedJob) -> float:
    """Returns the seconds until the next one."""
    began = time.process_time()
    job.refresh()
    return max(_GAP, _REST * (time.process_time() - began))


def _no_keys(seconds: float) -> bytes:
    time.sleep(seconds)
    return b""


@contextlib.contextmanager
def _keyboard() -> Iterator[ReadKeys]:
    """A process in the background would be stopped for touching the terminal's input."""
    try:
        is_ours = os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        is_ours = False
    if not is_ours:
        yield _no_keys
        return

    def read_keys(seconds: float) -> bytes:
        if not select.select([0], [], [], seconds)[0]:
            return b""
        with contextlib.suppress(OSError):
            return os.read(0, 64) or b"q"
        return b"q"  # the terminal is gone

    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        mode = termios.tcgetattr(0)
        mode[6][termios.VSUSP] = b"\0"  # Ctrl-Z would leave the shell on our screen
        termios.tcsetattr(0, termios.TCSANOW, mode)
        yield read_keys
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _footer(job: WatchedJob, *, has_keys: bool, was_refused: bool) -> str:
    keys = ["s scan now", *["n next process"] * (len(job.processes) > 1), "q quit"]
    text = f" {'   '.join(keys) if has_keys else 'Ctrl-C quits'} "
    if was_refused:
        return f"{text}  Only the trace's owner can ask for a scan. "
    return f"{text}  The scan comes when a step ends. " if job.shown.awaits_scan else text


def _draw(live: Live, job: WatchedJob, footer: str) -> None:
    console = live.console
    width, height = console.size
    lines = screen_lines(job, footer, width, height, plain=console.options.ascii_only)
    for line in lines:
        line.plain = encodable(line.plain, console.encoding)
        line.no_wrap, line.overflow = True, "crop" if console.options.ascii_only else "ellipsis"
    live.update(Group(*lines), refresh=True)


def _show_on_terminal(job: WatchedJob, console: Console) -> None:
    live = Live(console=console, screen=True, auto_refresh=False)
    with _keyboard() as read_keys, live:
        was_refused, due = False, time.monotonic() + _GAP
        while not job.has_ended:
            has_keys = read_keys is not _no_keys
            _draw(live, job, _footer(job, has_keys=has_keys, was_refused=was_refused))
            keys = read_keys(min(max(due - time.monotonic(), 0), _GAP)).lower()
            if b"q" in keys:
                return
            if b"n" in keys:
                job.show_next()
            if b"s" in keys and not job.shown.look.has_ended:
                was_refused = not job.ask_for_scan()
            if time.monotonic() >= due:
                due = _refresh(job) + time.monotonic()


def _show_as_log(job: WatchedJob) -> None:
    news_before, line_before, printed_at = None, "", 0.0
    while not job.has_ended:
        line, news = status_line(job)
        if news != news_before or (
            line != line_before and time.monotonic() > printed_at + _LOG_GAP
        ):
            print(encodable(line, sys.stdout.encoding), flush=True)
            news_before, line_before, printed_at = news, line, time.monotonic()
        time.sleep(_refresh(job))


def show(job: WatchedJob) -> None:
    """Raises OSError if the output is gone."""
    console = Console()
    if job.has_ended:
        return
    if is_terminal(sys.stdout) and console.is_terminal and not console.is_dumb_terminal:
        _show_on_terminal(job, console)
    else:
        _show_as_log(job)
