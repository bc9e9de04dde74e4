"""Scripts for `tensorblame fit` that need no GPU, and that try its care for the user's things."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import tensorblame
from programs import main
from programs.fit.scripts import KNOB, train


def small(after_step=lambda step: None, batch=KNOB, wrap=lambda net: net):
    net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    train(wrap(net), lambda _: torch.zeros(batch, 8), after_step)


def ignoring_its_knob():
    small(batch=3)


def without_steps():
    torch.zeros(KNOB)


def with_a_typo():
    small(lambda _: nett)  # noqa: F821


def with_a_bug():
    small(lambda _: torch.zeros(2) @ torch.zeros(3))


def waiting():
    time.sleep(600)


def saving(every):
    from safetensors.torch import load_file, save_file

    def after_step(step):
        with open("log.txt", "a") as log:
            log.write("a step\n")
        if step % every == every - 1:
            Path(f"runs/new/{step}").mkdir(parents=True)
            Path(f"runs/new/{step}/state.json").write_text("{}")
            torch.save({}, "last.tmp")
            os.replace("last.tmp", "last.pt")
            torch.save({}, "best.pt")

    os.makedirs("runs/new")  # fails if an earlier probe has left it
    Path("config.json").write_text("new")
    assert Path("config.json").read_text() == "new"
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("scratch")
    os.symlink("best.pt", "link")
    Path("link").write_text("new")
    Path("empty").write_text("new")
    shutil.copy2("config.json", "last.pt")
    shutil.rmtree("hollow")
    os.mkdir("hollow")
    for name in ("best.pt", "new.safetensors"):
        save_file({"x": torch.ones(1)}, name)
        assert load_file(name)["x"] == 1
    small(after_step)


def in_two_phases():
    """It also keeps its locals(), and pickles a tensor at each step."""
    net, rows = nn.Linear(8, 8), KNOB
    config = locals()
    for optimizer, count in (
        (torch.optim.SGD([net.bias]), 5),
        (torch.optim.SGD([net.weight]), 10**9),
    ):
        for _ in range(count):
            net(torch.zeros(config["rows"], 8)).sum().backward()
            optimizer.step()
            pickle.dumps(net.bias)
    return rows


def recording_itself(from_step):
    small(lambda step: step == from_step and tensorblame.profile().__enter__())


def with_a_postmortem():
    tensorblame.install_postmortem()
    small()


def deleting(step, how):
    delete = {"python": shutil.rmtree, "shell": lambda path: os.system(f"rm -rf {path}")}[how]
    small(lambda now: now == step and delete("runs"))


def deleting_in_the_background():
    """It steps on in the moment between its record and its end."""

    def after_step(step):
        if step == 3:
            subprocess.Popen(["rm", "-rf", "runs"])
            while not Path(os.environ["TENSORBLAME_PROBE"], f"{os.getpid()}.record").exists():
                time.sleep(0.001)

    small(after_step)


def with_a_daemon():
    """It never ends its first step."""
    sleep = "import os, time; os.fork() and os._exit(0); print(os.getpid()); time.sleep(600)"
    daemon = subprocess.Popen(
        [sys.executable, "-c", sleep], stdout=subprocess.PIPE, start_new_session=True
    )
    os.write(
        os.open(".cache/pids", os.O_WRONLY), b"%d %s" % (os.getpid(), daemon.stdout.readline())
    )
    small(lambda _: time.sleep(600))


def compiled():
    def after_step(_):
        assert len(graphs) == 1

    graphs = []
    small(
        after_step,
        wrap=lambda net: torch.compile(
            net, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
        ),
    )


def distributed():
    torch.distributed.init_process_group("gloo")
    batch = KNOB * (1 + torch.distributed.get_rank())
    small(batch=batch, wrap=nn.parallel.DistributedDataParallel)


if __name__ == "__main__":
    main(globals())
