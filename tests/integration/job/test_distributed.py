"""Jobs of several processes, under their real launchers, with gloo on the loopback interface."""

import functools
import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from programs.job import ranks
from support import MIB, PROGRAMS, cli, environment, script
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.record.system.host import read_workers

VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
ENVIRONMENT = environment(**VARIABLES)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(launch, *arguments):
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    done = launch("-m", "torch.distributed.run", *options, *arguments, **VARIABLES)
    assert "gave up" not in done.stderr
    return done


def merged(folder):
    done = cli("report", "--json", "-", folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def names(folder, pattern="*.tbt"):
    return sorted(path.name for path in folder.glob(pattern))


def test_a_leak_on_one_rank_under_torchrun(launch, tmp_path):
    flags = ["-o", "run.tbt", "--json", "run.json", "--html", "run.html", "--no-kernels"]
    done = torchrun(launch, "-m", "tensorblame", "run", *flags, ranks.leak_on_rank_1)
    assert names(tmp_path, "run*") == [
        f"run.rank{rank}.{extension}" for rank in (0, 1) for extension in ("html", "json", "tbt")
    ]
    assert "Rank 0 of 2, in run.rank0.tbt\n\nOK  no leak found" in done.stderr
    assert cli("report", "run.rank1.tbt", cwd=tmp_path).stdout in done.stderr
    own = json.loads((tmp_path / "run.rank1.json").read_text())
    assert (own["world_size"], own["ranks"][0]["rank"], own["verdict"]) == (2, 1, "problem")

    (finding,) = merged(tmp_path)["findings"]
    assert (finding["ranks"], finding["holder"]) == ([1], "outputs[*]")
    assert finding["bytes_per_step"] == MIB
    text = cli("report", "--fail-on-leak", ".", cwd=tmp_path)
    assert text.returncode == 3
    assert "  on         rank 1 only\n  held by    outputs[*]\n" in text.stdout


# An older FSDP needs a GPU.
WRAPPERS = ("ddp", "fsdp") if torch.__version__ >= "2.9" else ("ddp",)


@pytest.fixture(scope="module")
def profiled(launcher, tmp_path_factory):
    """One job with a profile() block for each test, as starting a job is slow."""
    folder = tmp_path_factory.mktemp("job")
    for name in (*WRAPPERS, "children"):
        (folder / name).mkdir()
    return folder, torchrun(functools.partial(launcher.run, folder), ranks.profile_blocks)


def test_profile_in_healthy_ddp_and_fsdp_scripts_and_their_children(profiled):
    folder, done = profiled
    assert done.stdout.splitlines()[-2:] == ["True", "True"]  # the same collectives and weights
    for name in WRAPPERS:
        assert names(folder / name) == ["run.rank0.tbt", "run.rank1.tbt"]
        report = merged(folder / name)
        assert (report["verdict"], report["steps"], report["limits"]) == ("healthy", 30, [])
        assert [rank["differences"] for rank in report["ranks"]] == [[], []]
    assert done.stderr.count("tensorblame: rank 1 of 2: no leak found in 30 steps, peak") == len(
        WRAPPERS
    )
    assert "Rank 1" not in done.stderr

    expected = [f"{name}{rank}.tbt" for name in ("fork", "loader", "shell") for rank in (0, 1)]
    assert names(folder / "children") == expected
    assert {read_trace(str(folder / "children" / name)).info.rank for name in expected} == {None}


def test_a_restart_keeps_the_failed_attempt_and_a_new_job_replaces_it(launch, tmp_path):
    command = ["-m", "tensorblame", "run", "-o", "run.tbt"]
    torchrun(launch, "--max-restarts=1", *command, PROGRAMS / "job/fails_at_first.py")
    files = ["run.rank0.2.tbt", "run.rank0.tbt", "run.rank1.2.tbt", "run.rank1.tbt"]
    assert names(tmp_path) == files
    report = merged(tmp_path)
    assert report["ended"] == "finished"
    assert {os.path.basename(rank["file"]) for rank in report["ranks"]} == {files[0], files[2]}
    assert "an earlier attempt" in report["limits"][0]

    torchrun(launch, *command, script(tmp_path, ""))
    assert names(tmp_path) == files
    assert {os.path.basename(rank["file"]) for rank in merged(tmp_path)["ranks"]} == {*files[1::2]}


def test_spawned_ranks_that_record_before_they_have_a_process_group(launch, tmp_path):
    launch(ranks.spawn, **VARIABLES)
    assert names(tmp_path) == ["run.rank0.tbt", "run.rank1.tbt"]
    assert [finding["ranks"] for finding in merged(tmp_path)["findings"]] == [[0]]


SRUN = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "8"}


@pytest.mark.parametrize(
    ("variables", "name", "rank"),
    [
        ({**SRUN, "SLURM_PROCID": "5"}, "run.rank5.tbt", 5),
        ({**SRUN, "SLURM_PROCID": "1", "RANK": "9", "WORLD_SIZE": "16"}, "run.rank9.tbt", 9),
        ({**SRUN, "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}, "run.tbt", None),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, "run.tbt", None),  # sbatch without srun
        ({"NODE_RANK": "0", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}, "run.rank1.tbt", 1),
        ({"NODE_RANK": "2", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}, "run.node2-1.tbt", None),
        ({"RANK": "0", "WORLD_SIZE": "1", "TORCHELASTIC_RUN_ID": "a"}, "run.tbt", None),
        ({"RANK": "-1", "WORLD_SIZE": "many"}, "run.tbt", None),
    ],
)
def test_what_launchers_put_in_the_environment(tmp_path, variables, name, rank):
    command = f"{sys.executable} -m tensorblame run -o run.tbt -m string; true"  # a wrapper script
    subprocess.run(command, shell=True, cwd=tmp_path, env=ENVIRONMENT | variables, check=True)
    assert names(tmp_path) == [name]
    assert read_trace(str(tmp_path / name)).info.rank == rank


def test_default_names_and_two_jobs_in_one_folder(tmp_path):
    secret = "a-run-id-that-stays-out-of-the-trace"
    for job in (secret, "later"):
        for rank in "01":
            variables = {"RANK": rank, "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": job}
            cli("run", script(tmp_path, ""), cwd=tmp_path, env=ENVIRONMENT | variables)
    infos = {str(path): read_trace(str(path)).info for path in tmp_path.glob("train-*.rank?.tbt")}
    assert (len(infos), secret in repr(infos)) == (4, False)
    latest = sorted(infos, key=lambda path: infos[path].started)[2:]
    assert sorted(rank["file"] for rank in merged(tmp_path)["ranks"]) == sorted(latest)


def test_a_rank_that_this_one_started_is_not_its_worker():
    def child(**variables):
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=os.environ | variables)

    with child() as worker, child(LOCAL_RANK="1") as rank:
        found = read_workers().private_bytes
    assert (str(worker.pid) in found, str(rank.pid) in found) == (True, False)
