"""`watch` on a real terminal, in a pipe, and on every kind of recorded run."""

import contextlib
import fcntl
import lzma
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from support import PROGRAMS, ROOT, cli, environment
from tensorblame.formats.tbt.header import MAGIC
from tensorblame.live.watch.chart import chart
from tensorblame.live.watch.job import WatchedJob
from tensorblame.live.watch.look import Curve
from tensorblame.live.watch.view import screen_lines, status_line

WATCH = [sys.executable, "-m", "tensorblame", "watch", "run.tbt"]
HOME, OWN_SCREEN_ENDS = "\x1b[H", "\x1b[?1049l"
CORPUS = ROOT / "tests/corpus/traces"


class Terminal(subprocess.Popen):
    def __init__(self, folder, **variables):
        self.outside, self.inside = pty.openpty()
        fcntl.ioctl(self.inside, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        self.mode, self.output = termios.tcgetattr(self.inside), b""
        variables = environment(TERM="xterm", LINES="", COLUMNS="", **variables)
        super().__init__(
            WATCH,
            cwd=folder,
            env=variables,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.inside),
        )

    def printed(self):
        while select.select([self.outside], [], [], 0)[0]:
            self.output += os.read(self.outside, 1 << 16)
        return self.output.decode(errors="replace")

    def screen(self):
        """The last one that has been drawn whole."""
        *_, last, _ = "", "", *self.printed().split(HOME)
        return re.sub(r"\x1b\[[\d;?]*\w", "", last)

    def press(self, key):
        os.write(self.outside, key.encode())

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)
        os.close(self.outside)
        os.close(self.inside)


@contextlib.contextmanager
def leaking_job(folder, eventually):
    command = [sys.executable, PROGRAMS / "live/recorded.py"]
    with subprocess.Popen(command, cwd=folder, env=environment(), start_new_session=True) as job:
        try:
            eventually(lambda: list(folder.glob("run.children-*/*.tbt")))
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


def report_at_exit(terminal, eventually):
    eventually(lambda: terminal.printed() and terminal.poll() is not None)
    assert terminal.returncode == 0, terminal.printed()
    assert termios.tcgetattr(terminal.inside) == terminal.mode
    return terminal.printed().partition(OWN_SCREEN_ENDS)[2]


def test_a_job_is_watched_until_it_is_killed(tmp_path, eventually):
    with (
        leaking_job(tmp_path, eventually) as job,
        Terminal(tmp_path, PYTHONIOENCODING="utf-8") as terminal,
        subprocess.Popen(WATCH, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as piped,
    ):
        try:
            screen = eventually(lambda: "forecast" in (screen := terminal.screen()) and screen)
            assert re.search(r"^> child \d+ .* LEAK outputs\[\*\]", screen, re.MULTILINE)
            assert "cpu grows 128.0 KiB a step" in screen and "█" in screen
            assert [len(line) for line in screen.splitlines()] == [100] * 30

            terminal.press("n")
            eventually(lambda: "No step has ended yet" in terminal.screen())
            terminal.press("s")  # which no step answers, in this process
            eventually(lambda: "The scan comes when a step ends" in terminal.screen())
            assert os.stat(tmp_path / "run.tbt").st_mode & 0o777 == 0o700

            with Terminal(tmp_path, PYTHONIOENCODING="ascii") as other:
                eventually(lambda: "####" in other.screen())
                other.press("q")
                assert "The program is still running" in report_at_exit(other, eventually)
            line = next(line for line in piped.stdout if "LEAK" in line)
            assert "held by outputs[*]" in line and "\x1b" not in line

            os.killpg(job.pid, signal.SIGKILL)
            for report in (report_at_exit(terminal, eventually), piped.stdout.read()):
                assert "outputs[*]" in report and "killed" in report
            assert piped.wait() == 0
            assert os.stat(tmp_path / "run.tbt").st_mode & 0o777 == 0o600
        finally:
            piped.kill()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.tbt", "cannot read gone.tbt: No such file"),
        ("run.tbt", "watch run.rank0.tbt"),
        ("run.rank0.tbt", "is not a tensorblame trace"),
        (".", "is a folder"),
    ],
)
def test_bad_paths(tmp_path, name, message):
    (tmp_path / "run.rank0.tbt").write_text("text")
    done = cli("watch", name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_every_recorded_run_fits_any_screen(tmp_path):
    traces = {path.stem: lzma.decompress(path.read_bytes()) for path in CORPUS.iterdir()}
    traces = {name: content for name, content in traces.items() if content.startswith(MAGIC)}
    assert len(traces) > 50
    for name, content in traces.items():
        Path(path := str(tmp_path / f"\x1b[2J[bold]{name}")).write_bytes(content)
        with WatchedJob(path) as job:
            look = job.root.look
            for width, height in ((1, 1), (30, 6), (80, 24), (200, 70)):
                lines = screen_lines(job, "", width, height, plain=False)
                assert len(lines) == height
            text = "\n".join(line.plain for line in lines)
            assert rf"\x1b[2J[bold]{name}" in text and "\x1b" not in text + status_line(job)[0]
            assert ("OUT OF MEMORY" in text) == bool(look.diagnosis.oom)
            assert ("\nOK " in text) == (look.diagnosis.verdict == "healthy")
            assert not look.worst or look.worst.summary in text


def test_the_chart_is_even_in_steps_and_shows_peaks():
    steps = [1, 5, 7, 8]  # older samples are thinned
    curve = Curve("cpu", [10, 40, 40, 20], [10, 40, 80, 20], None)
    rows = [row.plain for row in chart(curve, steps, 11 + 8, 2, plain=False)]
    assert rows == ["      80 B      ░░ ", "         0 ▂██████▄"]
