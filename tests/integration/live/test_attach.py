"""`attach` on real jobs. ATTACHES=200 makes the test of a busy job that long."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support import PROGRAMS, cli, environment
from tensorblame.errors import TensorblameError
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.live.attach import request
from tensorblame.live.attach.outcome import recorded, report_on_attached
from tensorblame.live.attach.target import Target

ATTACHES, ATTACHES_A_JOB = int(os.environ.get("ATTACHES", "2")), 10


class Job(subprocess.Popen):
    def __init__(self, folder, *modes):
        self.log = folder / "stderr"
        shutil.copy(PROGRAMS / "live/job.py", folder)
        with self.log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            variables = os.environ | {"PYTHONPATH": "", "PYTHONFAULTHANDLER": "1"}
            command = [sys.executable, "job.py", *modes]
            super().__init__(command, cwd=folder, env=variables, text=True, **pipes)
        while "main" not in self.ask("rounds"):
            pass
        self.state = self.ask("state")

    def ask(self, command):
        print(command, file=self.stdin, flush=True)
        line = self.stdout.readline()
        assert line, f"it died with {self.wait()}: {self.log.read_text()}"
        return json.loads(line)

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Where the requests' folders go."""
    folder = str(tmp_path_factory.mktemp("tmp"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        patch.setattr(request, "PATIENCE", 100)
        yield lambda: list(Path(folder).glob("tensorblame-*"))


@pytest.fixture(scope="module")
def leaky_job(tmp_path_factory, folders):
    with Job(tmp_path_factory.mktemp("job"), "leaky") as job:
        yield job


@pytest.fixture
def job(leaky_job, folders, eventually):
    """Each test must leave it as it was."""
    printed = leaky_job.log.read_text()
    yield leaky_job
    eventually(lambda: leaky_job.ask("state") == leaky_job.state and not folders())
    assert leaky_job.log.read_text() == printed


def attach(job, seconds=0.05, path=None):
    target = Target(job.pid)
    with recorded(target, seconds, path, id) as trace:
        return report_on_attached(target, trace, source=True)


@contextlib.contextmanager
def attaching(job, trace, eventually, *flags, steps=1):
    """The command, once it has recorded that many steps."""

    def has_steps():
        assert command.poll() is None, command.stderr.read()
        with contextlib.suppress(TensorblameError):
            so_far = read_trace(str(trace))
            return so_far.steps >= steps and so_far.scans

    words = ["-m", "tensorblame", "attach", "--seconds", "600", "-o", trace, *flags, str(job.pid)]
    with subprocess.Popen(
        [sys.executable, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            eventually(has_steps)
            yield command
        finally:
            command.kill()


def test_it_names_what_holds_and_what_grows_until_ctrl_c(job, tmp_path, eventually):
    outputs = ("--json", tmp_path / "report.json", "--html", tmp_path / "report.html")
    with attaching(job, tmp_path / "run.tbt", eventually, *outputs, steps=40) as command:
        with pytest.raises(TensorblameError, match=r"recording already.*watch /.*/run\.tbt"):
            Target(job.pid)
        command.send_signal(signal.SIGINT)
        text, errors = command.communicate()
    assert command.returncode == 0, errors
    report = json.loads((tmp_path / "report.json").read_text())
    (finding,) = report["findings"]
    assert (report["verdict"], report["ended"]) == ("problem", "running")
    assert (finding["holder"], finding["bytes_per_step"]) == ("kept[*]", 5 * 256 * 32 * 4)
    largest = report["holders"][0]
    assert largest["holder"] == "kept[*]"
    assert largest["bytes"] >= (report["steps"] - 1) * finding["bytes_per_step"]
    assert "kept[*]  (a global of job.py)" in text.partition("HELD NOW")[2]
    assert "kept" in (tmp_path / "report.html").read_text()


def test_the_job_stops_recording_when_the_command_is_killed(job, tmp_path, eventually):
    with attaching(job, tmp_path / "run.tbt", eventually) as command:
        command.kill()
    eventually(lambda: read_trace(str(tmp_path / "run.tbt")).ended == "finished")


def test_it_gives_way_to_the_jobs_own_recording(tmp_path, folders):
    endings = []

    def start_profile(progress):
        if progress.startswith("recording") and not endings:
            endings.append(job.ask("profile"))

    with Job(tmp_path) as job:
        (tmp_path / "resource.py").write_text("print('the wrong one')")
        with pytest.raises(TensorblameError, match=r"resource\.py hides the standard module"):
            attach(job)
        (tmp_path / "resource.py").unlink()
        with recorded(Target(job.pid), 600, None, start_profile) as trace:
            assert (endings, trace.ended) == (["finished"], "running")


def test_a_main_thread_that_waits_for_another_is_no_obstacle(job, monkeypatch):
    monkeypatch.setattr(request, "_RETRIES", (0.1, 2, 8, 16))
    assert job.ask("join") == "joining"
    try:
        assert attach(job).holders[0].holder == "kept[*]"
    finally:
        job.ask("")


@pytest.mark.parametrize("case", ["expired", "forged", "neither"])
def test_a_blocked_jobs_request_does_nothing_later(job, tmp_path, monkeypatch, eventually, case):
    """Another file is put in its place. The last case shows that this would run, unless Python's
    own way of asking, which can be undone, was used."""
    seen, is_expired = {}, case == "expired"

    def note_request(_):
        (seen["path"],) = Path(tempfile.gettempdir()).glob("tensorblame-*/request")
        seen["mark"] = seen["path"].read_text().partition("\n")[0]
        if not is_expired:
            raise KeyboardInterrupt

    monkeypatch.setattr(request, "PATIENCE", 0.5 if is_expired else 300)
    monkeypatch.setattr(request, "_RETRIES", ())
    assert job.ask("block") == "blocking"
    eventually(lambda: Path(f"/proc/{job.pid}/syscall").read_text().split()[1:2] == ["0x0"])
    with (
        pytest.raises(TensorblameError if is_expired else KeyboardInterrupt) as caught,
        recorded(Target(job.pid), 1, None, note_request),
    ):
        pass
    assert not is_expired or "ran no Python code in 0.5 seconds" in str(caught.value)
    seen["path"].parent.mkdir()
    mark = "#" if case == "forged" else seen["mark"]
    seen["path"].write_text(f"{mark}\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n")
    time.sleep(1.1 * is_expired)
    job.ask("")
    eventually(lambda: job.ask("state") == job.state)
    shutil.rmtree(seen["path"].parent)
    assert (tmp_path / "ran").exists() == (case == "neither" and sys.version_info < (3, 14))


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="it needs no gdb")
def test_without_gdb_it_says_so(job):
    done = cli("attach", job.pid, env=environment(PATH=""))
    assert (done.returncode, done.stdout) == (2, "")
    assert "needs gdb, which is not on PATH" in done.stderr


def test_a_stopped_job_is_left_stopped(job, eventually):
    job.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: "T (stopped)" in Path(f"/proc/{job.pid}/status").read_text())
        with pytest.raises(TensorblameError, match="it is stopped"):
            Target(job.pid)
    finally:
        job.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("number", range(-(-ATTACHES // ATTACHES_A_JOB)))
def test_attaches_at_random_moments_harm_no_busy_job(number, tmp_path, folders, eventually):
    """The job checks its own results. It ends during one more attach, as it would have alone."""
    with Job(tmp_path, "busy") as job:
        assert not job.ask("loaded")
        for turn in range(min(ATTACHES - number * ATTACHES_A_JOB, ATTACHES_A_JOB)):
            time.sleep(random.uniform(0, 0.05))
            report = attach(job, random.uniform(0.01, 0.1), str(tmp_path / f"{turn}.tbt"))
            assert report.verdict != "healthy" and "of a longer job" in "".join(report.limits)
            assert not [limit for limit in report.limits if "gave up" in limit]
            eventually(lambda: job.ask("state") == job.state)
            before = job.ask("rounds")
            eventually(lambda: all(job.ask("rounds")[name] > before[name] for name in before))  # noqa: B023
        assert set(before) == {"main", "side", "queue", "child", "signal"}

        def end_job(progress):
            if progress.startswith("recording"):
                job.stdin.close()

        with recorded(Target(job.pid), 600, None, end_job) as trace:
            assert trace.ended == "finished"
        assert (job.stdout.read(), job.wait()) == ('"exited"\n', 0)
    assert (job.log.read_text(), folders()) == ("", [])
