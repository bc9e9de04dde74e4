"""A job that is killed is still reported on, and ends as it would have."""

import json
import os
import signal
import subprocess
import sys

import pytest

from programs.job import children
from support import command_line, environment, script
from tensorblame.cli.inputs import Inputs
from tensorblame.formats.tbt.family import add_entry, folder_of
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model.family import Entry
from tensorblame.record.system.host import kills_for_memory


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ("SIGKILL", -signal.SIGKILL),
        ("supervisor SIGTERM", -signal.SIGTERM),
        ("all SIGTERM", -signal.SIGTERM),
        ("os._exit", 6),
    ],
)
def test_the_report_and_its_files_still_come(json_report_on, tmp_path, how, status):
    report = json_report_on(children.killed, how, flags=["--fail-on-leak"], status=status)
    assert (report["findings"][0]["holder"], report["steps"]) == ("kept[*]", 14)
    assert (tmp_path / "stderr").read_text().count("LEAK") == 1
    assert not [*tmp_path.glob("*.children-*")]


def test_killing_the_process_that_was_started_kills_the_job_and_leaves_a_report(tmp_path):
    program = command_line(children.killed, "supervisor SIGKILL")
    command = [sys.executable, "-m", "tensorblame", "run", "--html", "report.html", *program]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, timeout=90)
    assert (done.returncode, done.stderr.count(b"LEAK")) == (-signal.SIGKILL, 1)
    assert "kept[*]" in (tmp_path / "report.html").read_text()


def test_the_job_gets_each_signal_once(launch_recorded):
    assert launch_recorded(children.signals_seen).stdout == "[1, 1, 1]\n"


def test_the_job_may_take_itself_for_its_groups_leader(launch_recorded):
    assert launch_recorded(children.leading_its_group).stdout == "signalled\nTrue\n"


@pytest.mark.parametrize(
    ("last", "status", "ended"),
    [("true", 0, "finished"), ("exit 9", 9, "error"), ("kill -TERM $$", -signal.SIGTERM, "killed")],
)
def test_a_shell_script_ends_its_trace_as_it_ends(json_report_on, tmp_path, last, status, ended):
    script(tmp_path, f"#!/bin/sh\n{last}\n", "launch.sh").chmod(0o700)
    report = json_report_on("./launch.sh", status=status)
    assert report["ended"] == read_trace(str(tmp_path / "run.tbt")).ended == ended


def test_a_kill_for_memory_gets_the_post_mortem(launch_recorded, tmp_path):
    launch_recorded(children.killed, "SIGKILL", status=-signal.SIGKILL)
    trace = read_trace(str(tmp_path / "run.tbt"))
    assert Inputs([trace.file]).report(with_charts=False).oom is None
    os.mkdir(folder_of(trace))
    add_entry(folder_of(trace), Entry(pid=trace.info.pid, was_killed_for_memory=True))
    report = Inputs([trace.file]).report(with_charts=False)
    assert (report.oom.device, len(report.processes)) == ("cpu", 1)
    assert report.oom.cause == "host-memory"  # as its leak is too small to be the cause


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/step/memory.events"),
        ("5:memory:/job", "memory/job/memory.oom_control"),
    ],
)
def test_kills_are_counted_in_the_jobs_own_cgroup(tmp_path, line, file):
    (tmp_path / "cgroup").write_text(f"{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("oom 9\noom_kill 7\n")
    assert kills_for_memory(tmp_path / "cgroup", tmp_path) == 7


@pytest.mark.parametrize("ending", ["return", "os._exit"])
def test_the_post_mortem_leaves_no_file_when_the_job_ends_by_itself(launch, tmp_path, ending):
    assert launch(children.with_postmortem, ending).stderr == ""
    assert not [*tmp_path.glob("*.tbt")]


def test_the_post_mortem_leaves_a_trace_of_a_kill(launch, tmp_path):
    launch(children.with_postmortem, "kill", status=-signal.SIGKILL)
    (trace,) = tmp_path.glob("children-*.postmortem.tbt")
    report = json.loads(launch("-m", "tensorblame", "report", "--json", "-", trace).stdout)
    assert (report["ended"], report["findings"][0]["holder"]) == ("killed", "kept[*]")
