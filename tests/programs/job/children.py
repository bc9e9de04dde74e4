"""Jobs whose children do the work."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import tensorblame
from programs import main
from tensorblame.extension import core
from tensorblame.session.ownership import session

FORK = multiprocessing.get_context("fork")


def train(steps=14, leaks=False, width=512):
    """Its result is the same in every process."""
    torch.manual_seed(0)
    model, kept = torch.nn.Linear(64, width), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        output = model(torch.ones(512, 64))
        optimizer.zero_grad()
        output.mean().backward()
        optimizer.step()
        if leaks:
            kept.append(output.detach())
    return model.weight.sum().item()


def spawned(index):
    print(train(leaks=index == 1), flush=True)


def spawn():
    torch.multiprocessing.spawn(spawned, nprocs=2)


def late_rank(index):
    """Prints the cap of its trace, which it opens before it has a rank."""

    def open_trace(fd, cap, *rest, real=core.open_trace):
        os.write(1, b"%d\n" % cap)
        return real(fd, cap, *rest)

    core.open_trace = open_trace
    torch.ones(8)
    store = f"file://{os.getcwd()}/store"
    torch.distributed.init_process_group("gloo", store, rank=index, world_size=2)
    torch.distributed.barrier()


def late_ranks():
    torch.multiprocessing.start_processes(late_rank, nprocs=2, start_method="fork")


def run_out(_):
    train(3)
    torch.empty(1 << 50)


def child_runs_out():
    torch.multiprocessing.start_processes(run_out, nprocs=1, start_method="fork")


def task_runs_out():
    with FORK.Pool(1) as pool:
        pool.map(run_out, [0])


class Samples(Dataset):
    def __init__(self, keeps):
        self.keeps, self.cache = keeps, {}

    def __len__(self):
        return 200

    def __getitem__(self, index):
        made = np.ones(1 << 15 + index % 2)
        if self.keeps != "nothing":
            self.cache[index] = torch.tensor(made) if self.keeps == "tensors" else made
        return torch.full((64,), float(index))


def load(keeps, epochs, persistent):
    loader = DataLoader(
        Samples(keeps),
        4,
        num_workers=2,
        persistent_workers=persistent,
        multiprocessing_context=FORK,
    )
    model, total = torch.nn.Linear(64, 1), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for _ in range(epochs):
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()
            total += int(batch.sum())
    print(total)


class Strings(Dataset):
    def __init__(self, count, size):
        self.count, self.size, self.seen = count, size, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.seen.append(os.urandom(self.size << 10))
        return torch.ones(8)


def load_strings(count, size, method):
    model = torch.nn.Linear(8, 1)
    for batch in DataLoader(Strings(count, size), num_workers=2, multiprocessing_context=method):
        model(batch).sum().backward()


def pool_with_a_peak():
    with FORK.Pool(1) as pool:  # which ends by killing its worker
        pool.map(allocate, [40 << 20])
    train()


def leading_its_group():
    os.setpgrp()
    signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
    os.killpg(os.getpid(), signal.SIGUSR1)
    print(os.getpgrp() == os.getsid(0))


def load_in_a_block(path=None):
    before = dict(os.environ)
    with tensorblame.profile(path) as run:
        load("tensors", 1, False)
        folder = session.current.family.folder
    report = run.report()
    print(dict(os.environ) == before, report.findings[0].holder, len(report.findings[0].processes))
    print("self.cache[index]" in report.to_html(), "cache[index]" in report.to_html(source=False))
    print(folder)


def in_fork(function, *arguments):
    (child := FORK.Process(target=function, args=arguments)).start()
    child.join()


def allocate(count):
    torch.empty(count, dtype=torch.uint8)


def many_short_children():
    for number in range(100):
        in_fork(allocate, (40 if number == 77 else 2) << 20)
    train()


def children_without_torch():
    in_fork(int)
    code = "import sys; print(sorted(m for m in sys.modules if 'tensorblame' in m), sys.path[1:2])"
    subprocess.run([sys.executable, "-c", code], check=True)
    train()


def leak():
    train(leaks=True)


def unjoined_child():
    FORK.Process(target=lambda: (time.sleep(0.3), leak())).start()


def subprocess_with_a_path_of_its_own():
    path = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, __file__, "leak"], env={**os.environ, "PYTHONPATH": path})
    train()


def infer():
    model, kept = torch.nn.Linear(64, 512), []
    for _ in range(14):
        kept.append(model(torch.ones(512, 64)).detach())


def fork_with_no_optimizer():
    in_fork(infer)


def collect():
    kept = []
    for _ in range(30):
        kept.append(torch.ones(1 << 18))


def fork_with_no_model():
    in_fork(collect)


def own_block():
    with tensorblame.profile():
        leak()


def child_with_a_block():
    in_fork(own_block)
    train()


def fork_server_from_before():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo"])
    for target in (int, leak, train):
        with tensorblame.profile() as run:
            (child := context.Process(target=target)).start()
            child.join()
        print(run.report().verdict)


def isolated_child():
    """It stays until the supervisor has seen it."""
    code = f"import ctypes; ctypes.CDLL({torch.__path__[0] + '/lib/libc10.so'!r}); input()"
    with subprocess.Popen([sys.executable, "-I", "-c", code], stdin=subprocess.PIPE) as child:
        train()
        while not any(os.listdir(name) for name in os.listdir() if ".children-" in name):
            time.sleep(0.05)
        child.stdin.write(b"\n")
    print(child.pid)


def killed(how):
    leak()
    if how == "os._exit":
        os._exit(6)
    os.kill(
        os.getppid() if how.startswith("supervisor") else 0 if "all" in how else os.getpid(),
        signal.Signals[how.split()[-1]],
    )
    time.sleep(100)


def signals_seen():
    """One goes to the command, one to its group, and one to each process."""
    seen = []
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMAX])
    with open(f"/proc/{os.getppid()}/task/{os.getppid()}/children") as file:
        everyone = [os.getppid(), *map(int, file.read().split())]
    for targets in ([os.getppid()], [0], everyone):
        os.kill(os.getppid(), signal.SIGSTOP)  # so that load does not spread the signals out
        for pid in targets:
            os.kill(pid, signal.SIGRTMIN)
        os.kill(os.getppid(), signal.SIGRTMAX)
        os.kill(os.getppid(), signal.SIGCONT)
        signal.sigwait([signal.SIGRTMAX])  # which is passed on after the other
        seen.append(len([*iter(lambda: signal.sigtimedwait([signal.SIGRTMIN], 0), None)]))
    print(seen)


def with_postmortem(ending):
    tensorblame.install_postmortem()
    leak()
    if ending == "kill":
        signal.raise_signal(signal.SIGKILL)
    if ending == "os._exit":
        os._exit(0)


if __name__ == "__main__":
    main(globals())
