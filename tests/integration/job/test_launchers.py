"""`tensorblame run` in front of the real launchers, with gloo on the loopback interface."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch

from programs.job import children, launched
from support import MIB, environment

VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
GATE = ("--fail-on-leak", "--json", "report.json")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def only_leak(folder):
    report = json.loads((folder / "report.json").read_text())
    (leak,) = report["findings"]
    assert (leak["severity"], leak["bytes_per_step"], report["limits"]) == ("problem", MIB, [])
    return report, leak


LAUNCHERS = {
    "torchrun": "torchrun --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={} {} by_hand",
    "accelerate": "accelerate launch --multi_gpu --num_processes=2 --num_machines=1 "
    "--mixed_precision=no --dynamo_backend=no --main_process_port={} {} with_accelerate",
    "lightning": "{1} with_lightning",
}


@pytest.mark.parametrize(
    ("name", "own", "status"), [("torchrun", 0, 3), ("accelerate", 0, 3), ("lightning", 5, 5)]
)
def test_a_leak_on_the_second_rank(launch_recorded, tmp_path, name, own, status):
    command = LAUNCHERS[name].format(free_port(), launched.__file__).split()
    done = launch_recorded(*command, own, flags=GATE, status=status, **VARIABLES)
    assert done.stdout == launched.result(launched.train(launched.Model())) * 2
    report, leak = only_leak(tmp_path)
    assert (leak["holder"].endswith(".kept[*]"), leak["ranks"]) == (True, [1])
    assert [(rank["rank"], rank["verdict"]) for rank in report["ranks"]] == [
        (1, "problem"),
        (0, "healthy"),
    ]
    assert (done.stderr.count("LEAK"), "  on         rank 1 only\n" in done.stderr) == (1, True)


def test_spawn_and_a_report_from_the_roots_trace(launch_recorded, launch, tmp_path):
    done = launch_recorded(children.spawn, flags=(*GATE, "--html", "report.html"), status=3)
    assert done.stdout == f"{children.train()}\n" * 2
    report, leak = only_leak(tmp_path)
    leaky, healthy, root = report["processes"]
    assert (leak["holder"], leak["processes"], report["steps"]) == ("kept[*]", [leaky["pid"]], 14)
    assert (healthy["verdict"], healthy["parent"], root["role"]) == ("healthy", root["pid"], "main")
    assert f"process {leaky['pid']} · cpu" in (tmp_path / "report.html").read_text()
    for given in ("run.tbt", "."):
        assert (
            json.loads(launch("-m", "tensorblame", "report", "--json", "-", given).stdout) == report
        )


def answer(connection):
    connection.request("GET", "/")
    return connection.getresponse().read().split()


def connect(job, port):
    while job.poll() is None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=200)
        with contextlib.suppress(ConnectionError):
            return int(answer(connection)[0]), connection
        time.sleep(0.2)
    raise AssertionError("the server has ended")


def test_uvicorns_workers(tmp_path):
    port, connections, results = free_port(), {}, set()
    server = f"uvicorn programs.job.served:app --workers 2 --port {port} --lifespan off"
    patience = "--timeout-keep-alive 200 --timeout-worker-healthcheck 200 --no-access-log"
    command = [
        sys.executable,
        "-m",
        "tensorblame",
        "run",
        *GATE,
        *server.split(),
        *patience.split(),
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(**VARIABLES)) as job:
        try:
            for _ in range(2):  # each worker in turn gets a connection, while the other is stopped
                pid, connection = connect(job, port)
                os.kill(pid, signal.SIGSTOP)
                connections[pid] = connection
            for pid in connections:
                os.kill(pid, signal.SIGCONT)
            for connection in connections.values():
                results |= {float(answer(connection)[1]) for _ in range(30)}
                connection.close()
        finally:
            for pid in connections:
                os.kill(pid, signal.SIGCONT)
            job.send_signal(signal.SIGTERM)
    torch.manual_seed(0)
    assert (job.returncode, results) == (
        3,
        {torch.nn.Linear(64, 512)(torch.ones(512, 64)).sum().item()},
    )
    report, leak = only_leak(tmp_path)
    assert (leak["holder"], leak["processes"]) == (
        "programs.job.served.history[*]",
        sorted(connections),
    )
    assert report["ended"] == "finished"
