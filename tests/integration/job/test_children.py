"""The processes below a recording are recorded too, and one report covers them all."""

import json
import os
import re
import shutil

import pytest

from programs.job import children
from support import MIB
from tensorblame.record.detail import DEFAULT_CAP

GATE = ("--fail-on-leak",)
TOTAL = 64 * sum(range(200))


def files_below(folder):
    return sorted(path.name for path in folder.glob("*.children-*/*"))


def roles(report):
    return sorted(process["role"] for process in report["processes"])


@pytest.mark.parametrize(
    ("keeps", "epochs", "persistent", "kind"),
    [("tensors", 1, True, "container-growth"), ("arrays", 2, False, "host-heap")],
)
def test_a_cache_in_workers_is_one_leak(json_report_on, tmp_path, keeps, epochs, persistent, kind):
    report = json_report_on(children.load, keeps, epochs, int(persistent), flags=GATE, status=3)
    assert (tmp_path / "stdout").read_text() == f"{TOTAL * epochs}\n"
    (leak,) = report["findings"]
    assert leak["holder"].endswith("dataset.cache[*]")
    assert (leak["kind"], len(leak["processes"])) == (kind, 2 * epochs)
    assert leak["bytes_per_step"] == pytest.approx(1.5 * MIB, rel=0.02)
    assert (report["steps"], roles(report)) == (50 * epochs, ["main", *["worker"] * 2 * epochs])


@pytest.mark.parametrize(
    ("count", "kib", "method", "status"),
    [(22, 2048, "fork", 4), (60, 256, "fork", 3), (100, 64, "spawn", 3)],
)
def test_growth_in_short_lived_workers_is_never_ok(json_report_on, count, kib, method, status):
    report = json_report_on(children.load_strings, count, kib, method, flags=GATE, status=status)
    if status == 3:
        assert re.fullmatch(r"(\w+\.)?dataset\.seen(\[\*\])?", report["findings"][0]["holder"])
    else:
        assert "Its host memory grew by" in report["limits"][0]


def test_the_peak_of_a_worker_that_its_pool_kills_counts(json_report_on):
    report = json_report_on(children.pool_with_a_peak, flags=["--max-peak", "39MiB"], status=3)
    assert report["devices"][0]["peak_bytes"] == 40 * MIB


def test_healthy_workers_leave_no_trace_however_often_they_start(json_report_on, tmp_path):
    report = json_report_on(children.load, "nothing", 17, 0, flags=GATE)
    assert (report["verdict"], report["limits"]) == ("healthy", [])
    assert files_below(tmp_path) == ["closed", "processes.jsonl"]
    assert (len(report["processes"]), report["unlisted_processes"]) == (33, 2)
    assert len((tmp_path / "stderr").read_text().splitlines()) < 20


def test_many_short_children_keep_few_traces_and_the_highest_peak(json_report_on, tmp_path):
    flags = (*GATE, "--max-peak", "39MiB")
    report = json_report_on(children.many_short_children, flags=flags, status=3)
    assert (report["verdict"], report["devices"][0]["peak_bytes"]) == ("healthy", 40 * MIB)
    assert len(report["processes"]) + report["unlisted_processes"] == 101
    assert len(files_below(tmp_path)) < 20


def test_children_without_torch_import_little_and_leave_nothing(launch_recorded, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('mine')")
    path = f"{tmp_path / 'own'}:{os.environ.get('PYTHONPATH', '')}"
    done = launch_recorded(children.children_without_torch, flags=GATE, PYTHONPATH=path)
    mine, seen = done.stdout.splitlines()
    assert (mine, seen.count("'tensorblame")) == ("mine", 7)
    assert seen.endswith(f"['{tmp_path / 'own'}']")
    assert not [*tmp_path.glob("*.children-*")]


@pytest.mark.parametrize(
    "program",
    [
        children.unjoined_child,
        children.fork_with_no_optimizer,
        children.fork_with_no_model,
        children.subprocess_with_a_path_of_its_own,
        children.child_with_a_block,
    ],
)
def test_a_childs_leak_fails_the_job(json_report_on, program):
    (leak,) = json_report_on(program, flags=GATE, status=3)["findings"]
    assert (leak["holder"], len(leak["processes"])) == ("kept[*]", 1)


@pytest.mark.parametrize("program", [children.child_runs_out, children.task_runs_out])
def test_a_child_that_runs_out_of_memory_gets_the_post_mortem(json_report_on, tmp_path, program):
    report = json_report_on(program, status=1)
    (pid,) = report["oom"]["processes"]
    assert (report["oom"]["cause"], report["processes"][0]["pid"]) == ("request-too-big", pid)
    assert f"in step 4, on process {pid}\n" in (tmp_path / "stderr").read_text()


def test_a_process_that_was_not_recorded_is_named(json_report_on, tmp_path):
    report = json_report_on(children.isolated_child, flags=GATE, status=4)
    pid = int((tmp_path / "stdout").read_text())
    assert report["verdict"] == "unknown"
    assert report["limits"][0].startswith(f"Process {pid} (python) used PyTorch and was not")


@pytest.mark.parametrize("path", [None, "block.tbt"])
def test_profile_covers_the_workers_that_start_inside(launch, tmp_path, path):
    done = launch(children.load_in_a_block, *[path] * bool(path))
    assert done.stdout.split()[1:-1] == ["True", "loader.dataset.cache[*]", "2", "True", "False"]
    assert os.path.exists(done.stdout.split()[-1]) == bool(path)
    assert len(files_below(tmp_path)) == (4 if path else 0)


def test_a_fork_server_serves_each_block_in_turn(launch):
    assert launch(children.fork_server_from_before).stdout.split() == [
        "unknown",
        "problem",
        "healthy",
    ]


def test_children_stay_with_a_renamed_trace_and_go_with_a_replaced_one(
    launch, launch_recorded, tmp_path
):
    def report_on(name):
        return json.loads(launch("-m", "tensorblame", "report", "--json", "-", name).stdout)

    launch_recorded(children.child_with_a_block)
    (folder,) = tmp_path.glob("*.children-*")
    (tmp_path / "run.tbt").rename(tmp_path / "old.tbt")
    assert report_on("old.tbt")["verdict"] == "problem"

    (tmp_path / "away").mkdir()
    alone = report_on(shutil.copy(tmp_path / "old.tbt", tmp_path / "away"))
    assert (alone["verdict"], folder.name in alone["limits"][0]) == ("unknown", True)

    launch("-m", "tensorblame", "run", "-o", "old.tbt", "-m", "string")
    assert not folder.exists()


def test_a_rank_that_is_known_late_has_the_cap_of_a_main_process(json_report_on, tmp_path):
    report = json_report_on(children.late_ranks, GLOO_SOCKET_IFNAME="lo")
    assert roles(report).count("rank") == 2
    assert (tmp_path / "stdout").read_text().split() == [str(DEFAULT_CAP)] * 2
