"""A probe of `tensorblame fit` leaves the user's files as they are, whoever writes them."""

import os
import shutil
import subprocess
import sys

import pytest

from programs.fit import on_cpu, writers
from support import command_line, environment
from support.fitting import FORKING, SMALL_HOST, fit
from tensorblame.errors import TensorblameError
from tensorblame.fit.command import parse_command
from tensorblame.fit.prober import Prober
from tensorblame.model.probe import Order
from tensorblame.record.probe import guard


def state_of(path):
    if path.is_dir():
        return path.stat().st_mode
    with path.open("rb") as file:
        status = path.stat()
        return file.read(1 << 16), status.st_size, status.st_mtime_ns, status.st_mode


def contents(folder):
    return {path: state_of(path) for path in folder.rglob("*") if not path.name.startswith("std")}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs/old").mkdir(parents=True)
    for name in ("last.pt", "best.pt", "log.txt", "config.json", "runs/old/state.json"):
        (tmp_path / name).write_text(writers.OLD)
    for name in ("empty", "runs/empty"):
        (tmp_path / name).touch(0o640)
    (tmp_path / "hollow").mkdir(0o750)
    return tmp_path


@pytest.fixture
def probe(folder, monkeypatch):
    """Runs one probe in a fresh process, as `fit` does."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])

    def probe(*program):
        command = parse_command(command_line(*program), is_module=False, variable="KNOB")
        return Prober(command, 200).run(1, Order())

    return probe


@pytest.mark.parametrize(
    "script",
    [
        writers.by_shell,
        writers.without_the_environment,
        writers.by_each_exec,
        writers.in_place,
        writers.by_tools,
        writers.by_sqlite,
        writers.by_sqlite_after_a_crash,
        writers.by_huge_sqlite,
        writers.by_h5py,
        writers.in_a_huge_file,
        writers.in_many_shards,
    ],
)
def test_a_script_sees_its_changes_and_the_user_does_not(probe, folder, script):
    if prepare := getattr(writers, f"prepare_{script.__name__}", None):
        subprocess.run([sys.executable, *command_line(prepare)], check=True)
    before = contents(folder)
    done = probe(script)
    assert done.status == 0, "\n".join(done.output)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("rm -rf runs", "runs/old/state.json"),
        ("find . -name best.pt -delete", "best.pt"),
        ("mv runs elsewhere", "runs"),
        ("mkdir new; mv last.pt new; rm -r new", "last.pt"),
        ("ln -sf last.pt best.pt", "best.pt"),
        ("truncate -s 1 huge", "huge"),
        ("echo more | dd of=huge bs=1G seek=8 conv=notrunc", "huge"),
    ],
)
def test_a_command_is_stopped_before_it_destroys(probe, folder, command, victim):
    writers.prepare_in_a_huge_file()
    before = contents(folder)
    with pytest.raises(TensorblameError, match=f"{folder / victim} before its second step"):
        probe(writers.running, command)
    assert contents(folder) == before


def test_what_goes_into_a_cache_stays(probe, folder, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", ".")
    before = contents(folder)
    assert probe(writers.in_caches).status == 0
    new = {str(path.relative_to(folder)) for path in contents(folder).keys() - before.keys()}
    assert new == {".cache", ".cache/kernel", "hub", "hub/weights"}


def test_the_guard_works_from_a_path_with_a_space(probe, folder, monkeypatch, tmp_path_factory):
    library = shutil.copy(guard.LIBRARY, tmp_path_factory.mktemp("lib") / "my guard.so")
    monkeypatch.setattr(guard, "LIBRARY", os.fspath(library))
    before = contents(folder)
    assert probe(writers.by_shell).status == 0 and contents(folder) == before


def test_no_script_runs_without_the_guard(probe, folder, monkeypatch):
    monkeypatch.setattr(guard, "LIBRARY", "/missing.so")
    before = contents(folder)
    with pytest.raises(TensorblameError, match="would be unguarded"):
        probe(writers.by_shell)
    assert contents(folder) == before


@pytest.mark.parametrize(("every", "steps"), [(1, 2), (7, 7)])
def test_a_probe_stops_before_a_checkpoint(launch, folder, every, steps):
    before = contents(folder)
    answer = fit(launch, on_cpu.saving, every, flags=SMALL_HOST, status=2, TORCH_HOME=".")
    assert {probe["steps"] for probe in answer["probes"]} == {steps}
    assert len(answer["probes"]) > 1 and contents(folder) == before


@pytest.mark.parametrize("how", ["python", "shell"])
def test_the_steps_before_a_deletion_count(launch, folder, how):
    before = contents(folder)
    answer = fit(launch, on_cpu.deleting, 3, how, flags=SMALL_HOST, status=2)
    assert answer["probes"][0]["steps"] == 4
    done = launch(FORKING, "--env", "KNOB", on_cpu.deleting, 0, how, status=2)
    assert "state.json before its second step" in done.stderr and contents(folder) == before


def test_steps_after_the_record_change_nothing(launch, folder):
    answer = fit(launch, on_cpu.deleting_in_the_background, flags=SMALL_HOST, status=2)
    assert {probe["steps"] for probe in answer["probes"]} == {4}
