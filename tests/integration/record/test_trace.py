"""The trace file: bounded, and readable whatever happened to its writer or to it."""

import random
import signal
import struct
import subprocess
import sys

import pytest
import torch

import tensorblame
from support import MIB, cli, only_problem, python, script, stop_scanning, traced
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.report import report_on


def long_run():
    kept = []
    for step in range(30_000):
        for _ in range(6):
            batch = torch.empty(100 + step % 7)
        if step % 100 == 0:
            kept.append(torch.empty(MIB // 16))
        if step == 9000:
            (torch.ones(5 * MIB, requires_grad=True) * batch[0]).tanh().sum().backward()
        core.mark_step()


def totals(trace):
    """All that the sites of long_run hold, by line."""
    sites = [site for site in trace.sites if any(f.function == "long_run" for f in site.frames())]
    return sorted(
        (
            site.stack.line,
            site.live_bytes,
            site.calls,
            site.total,
            site.bytes_at_peak,
            site.freed_by_backward,
        )
        for site in sites
    )


def test_a_capped_trace_tells_the_same_as_a_full_one(tmp_path):
    own = traced(long_run, path=tmp_path / "capped.tbt", cap=2 * MIB)
    traced(long_run, path=tmp_path / "full.tbt", cap=0)
    capped, full = (read_trace(str(tmp_path / name)) for name in ("capped.tbt", "full.tbt"))
    assert (
        (tmp_path / "capped.tbt").stat().st_size <= 2 * MIB < (tmp_path / "full.tbt").stat().st_size
    )
    assert (capped.damage, capped.steps, capped.ended) == ([], 30_000, "finished")
    assert totals(capped) == totals(full) == totals(own)
    assert (own.peaks, own.scans) == (capped.peaks, capped.scans)
    assert [sample.changes for sample in own.samples] == [one.changes for one in capped.samples]
    assert [sample.step for sample in capped.samples] == [sample.step for sample in full.samples]
    assert len(capped.samples) <= 1024
    finding = only_problem(report_on(capped))
    assert finding.holder == "kept[*]"
    assert finding.bytes_per_step == pytest.approx(MIB / 400, rel=0.05)


def test_live_blocks_that_outgrow_the_cap_cost_one_warning(tmp_path, capfd):
    def hoard():
        stop_scanning()
        return [torch.empty(1) for _ in range(60_000)]

    own = traced(hoard, path=tmp_path / "run.tbt", cap=MIB // 2)
    assert capfd.readouterr().err.count("the trace stopped early") == 1
    assert (own.damage, max(site.calls for site in own.sites)) == ([], 60_000)
    trace = read_trace(str(tmp_path / "run.tbt"))
    assert trace.damage[0].code == "stopped-early"
    assert sum(site.live_blocks for site in trace.sites) > 10_000
    assert (report_on(trace).verdict, trace.ended) == ("unknown", "finished")


def test_a_job_is_readable_while_it_runs_and_after_kill_9(tmp_path):
    program = """
        import time, torch
        class Loss(torch.nn.Module):
            def forward(self, step):
                self.scratch[step] = torch.ones(1 << 18)
        loss = Loss()
        loss.scratch = {}
        for step in range(41):
            loss(step)
        print("ready", flush=True)
        time.sleep(300)
    """
    path = tmp_path / "job.tbt"
    command = [sys.executable, "-m", "tensorblame", "run", "-o", path, script(tmp_path, program)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"ready\n"
            assert read_trace(str(path)).ended == "running"
            second = cli("run", "-o", path, tmp_path / "train.py")
            assert (second.returncode, "still writing" in second.stderr) == (2, True)
        finally:
            job.kill()
        job.stdout.read()  # until the job, which is the command's child, has died too
    report = report_on(read_trace(str(path)))
    finding = only_problem(report)
    assert (report.ended, finding.holder, finding.bytes_per_step) == (
        "killed",
        "loss.scratch[*]",
        MIB,
    )
    assert "The process was killed" in str(report)
    assert 40 * MIB < report.host.resident < report.host.limit


def test_sigterm_keeps_its_status_and_leaves_a_whole_trace(tmp_path):
    program = "import os, torch\nx = torch.ones(7777)\nos.kill(os.getpid(), 15)"
    done = cli("run", "-o", "run.tbt", script(tmp_path, program), cwd=tmp_path)
    trace = read_trace(str(tmp_path / "run.tbt"))
    assert (done.returncode, trace.ended, trace.damage) == (-signal.SIGTERM, "killed", [])
    assert sum(site.live_bytes for site in trace.sites) == 4 * 7777


@pytest.fixture(scope="module")
def content(launcher, tmp_path_factory):
    """Of a short script, since each of some hundred reports parses the program's source."""
    program = """
        import torch
        from torch import nn
        model, total = nn.Sequential(nn.Linear(8, 1024), nn.Tanh(), nn.Linear(1024, 1)), 0
        for _ in range(24):
            total += model(torch.randn(64, 8)).mean()
    """
    folder = tmp_path_factory.mktemp("trace")
    path = folder / "run.tbt"
    launcher.run(folder, "-m", "tensorblame", "run", "-o", path, script(folder, program))
    assert path.stat().st_mode & 0o777 == 0o600
    return path.read_bytes()


def report_from(tmp_path, content):
    (tmp_path / "changed.tbt").write_bytes(content)
    return report_on(read_trace(str(tmp_path / "changed.tbt")))


def test_a_cut_trace_gives_what_is_left_and_says_so(tmp_path, content):
    assert report_from(tmp_path, content).limits == ()
    for length in random.Random(0).sample(range(48, len(content)), 60):
        report = report_from(tmp_path, content[:length])
        assert "cut off" in report.limits[0]
        assert report.verdict != "healthy"


def test_a_changed_byte_never_goes_unnoticed(tmp_path, content):
    generator = random.Random(0)
    for _ in range(200):
        changed = bytearray(content)
        changed[
            generator.choice([*range(24, 40), *generator.sample(range(48, len(content)), 99)])
        ] ^= generator.randrange(1, 256)
        report = report_from(tmp_path, changed)
        assert "damaged" in report.limits[0] or "checksum" in report.limits[0]
        assert str(report)


def test_a_newer_format_names_both_versions(tmp_path, content):
    with pytest.raises(tensorblame.TensorblameError, match=r"format 3.*formats 1 to 2\. Upgrade"):
        report_from(tmp_path, content[:8] + struct.pack("<I", 3) + content[12:])


def test_a_required_feature_that_is_not_known_is_refused(tmp_path, content):
    with pytest.raises(tensorblame.TensorblameError, match=r"features .*\(0x4\).* Upgrade"):
        report_from(tmp_path, content[:12] + struct.pack("<I", 4) + content[16:])


def test_source_that_has_changed_is_not_quoted(launch_recorded, tmp_path):
    program = "import torch\nkept = []\nfor _ in range(20):\n    kept.append(torch.ones(1 << 18))\n"
    launch_recorded(script(tmp_path, program))

    def quoted():
        return report_on(read_trace(str(tmp_path / "run.tbt"))).findings[0].allocated_at[0].source

    assert quoted() == "kept.append(torch.ones(1 << 18))"
    script(tmp_path, "# a new first line\n" + program)
    assert quoted() is None


def test_reporting_needs_no_torch(tmp_path, content):
    (tmp_path / "run.tbt").write_bytes(content)
    code = "import sys; sys.modules['torch'] = None; import tensorblame.__main__"
    done = python("-c", code, "report", "--fail-on-leak", tmp_path / "run.tbt")
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout.startswith("LEAK  cpu grows")
