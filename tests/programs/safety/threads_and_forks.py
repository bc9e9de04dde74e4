"""Jobs with other threads and processes."""

import atexit
import contextlib
import gc
import os
import sys
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_post_hooks as optimizer_hooks
from torch.utils.checkpoint import checkpoint

import tensorblame
from programs import main
from programs.jobs import during_scans, leave_out_heap_walks, recording, trainer
from tensorblame.extension import core
from tensorblame.record import attachment
from tensorblame.record.journal import Journal
from tensorblame.record.scan import heap
from tensorblame.record.torch_api.operations import tensors_at_rest
from tensorblame.session.ownership import session


def loader_workers(method):
    data = torch.utils.data.TensorDataset(torch.arange(14.0))
    loader = torch.utils.data.DataLoader(
        data, num_workers=1 + (method == "fork"), multiprocessing_context=method
    )
    train, kept = trainer(), []
    for (batch,) in loader:
        train()
        kept.append(batch.repeat(1 << 16))
    print(sum(tensor[0].item() for tensor in kept))


def fork_during_a_scan():
    class Cycle:
        def __init__(self):
            self.me = self

    def as_child():
        first = weakref.ref(Cycle())
        _others = [Cycle() for _ in range(50_000)]
        with tensorblame.profile() as run:
            trainer()()
        print(first() is None, run.report().steps, flush=True)
        os._exit(0)

    def fork():
        is_scanning.wait()
        child = os.fork() or as_child()
        has_forked.set()
        os.waitpid(child, 0)

    is_scanning, has_forked, parent = threading.Event(), threading.Event(), os.getpid()
    during_scans(lambda: os.getpid() == parent and (is_scanning.set(), has_forked.wait()))
    (thread := threading.Thread(target=fork)).start()
    with recording():
        pass
    thread.join()


def training_threads():
    warnings.simplefilter("ignore", FutureWarning)  # PyTorch 2.4 warns of its own code

    def gradient(model):
        model.zero_grad()
        batch = torch.ones(32, 64, requires_grad=True)
        hidden = checkpoint(model, batch, use_reentrant=True)
        hidden[1:].mul_(2)
        model(hidden).sum().backward()
        return model[0].weight.grad.sum().item()

    def work(model, expected):
        while not done.wait(0.01):
            results.append(gradient(model) == expected)

    models = [nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)) for _ in range(8)]
    threads = [threading.Thread(target=work, args=(m, gradient(m))) for m in models]
    done, results, scans = threading.Event(), [], []
    during_scans(lambda: scans.append(None))
    sys.setswitchinterval(1e-4)
    for thread in threads:
        thread.start()
    while len(scans) < 8:
        with recording() as running:
            enough = len(results) + 40
            while len(results) < enough:
                torch.ones(1000)
                time.sleep(0.01)
            running.snapshot()
        assert not running.stop().damage
    done.set()
    for thread in threads:
        thread.join()
    print(set(results))


def tensor_being_destroyed(doomed):
    class Refuser:
        def __del__(self):
            events.append("going")
            with contextlib.suppress(RuntimeError):
                torch.empty(1 << 60, dtype=torch.uint8)
            events.append("gone")

    weight, events = torch.ones(1 << 16, requires_grad=True), []
    during_scans(lambda: events.append("scan"))
    with recording():
        weight.sum().backward()
        result = (weight + 1).sin()
        if doomed == "gradient":
            weight.grad.refuser = Refuser()
            weight.grad = None
        else:
            result.grad_fn._saved_self.refuser = Refuser()
            result.detach_()
        torch.ones(1)
    print(*events)


def tensor_being_packed():
    def pack(tensor):
        events.append("packing")
        with contextlib.suppress(RuntimeError):
            torch.empty(1 << 60, dtype=torch.uint8)
        events.append("packed")
        return tensor * 2

    weight, events = torch.zeros(1 << 16, requires_grad=True), []
    during_scans(lambda: events.append("scan"))
    with recording():
        result = (weight + 1).square()
        result.grad_fn._raw_saved_self.register_hooks(pack, lambda tensor: tensor)
        result.sum().backward()
    print(*events, weight.grad[0].item())


def operations_during_a_scan():
    def work():
        while not done.is_set():
            counter.add_(1)

    def look():
        with tensors_at_rest(5):
            before = values[-1]
            time.sleep(0.2)
            is_still.append(bool(values[0] == values[-1] == before))

    counter, done, is_still = torch.zeros(1 << 22), threading.Event(), []
    values = counter.numpy()
    leave_out_heap_walks()
    with recording():
        (thread := threading.Thread(target=work)).start()
        for _ in range(3):
            time.sleep(0.05)
            core.call_paused(lambda _: look())
        done.set()
        thread.join()
    print(is_still, values[0] > 0)


def backward_before_the_hooks():
    def linger(gradient):
        has_begun.set()
        time.sleep(1)
        order.append("backward")

    weight, has_begun, order = torch.ones(1, requires_grad=True), threading.Event(), []
    weight.register_hook(linger)
    attachment.adopt_cpu_tensors = lambda _: order.append("scan")
    threading.Thread(target=weight.sum().backward).start()
    has_begun.wait()
    with recording():
        print(*order)


def threads_stop_together():
    def stop(_):
        barrier.wait()
        return running.stop().ended, open(__file__)

    barrier = threading.Barrier(4)
    with recording() as running, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(stop, range(4)))
    print({(ended, file.read() == Path(__file__).read_text()) for ended, file in results})


def daemons_at_exit(start):
    """PyTorch itself may abort if Python ends a thread inside one of its calls. So these threads
    work until the last atexit handler, which comes after ours, and then wait with their frames
    in place."""

    def work():
        train, kept = trainer(), []
        while not is_late.wait(0.001):
            train()
            kept[:] = [torch.ones(1000)]
            is_working.set()
        parked.wait()
        time.sleep(1000)

    def park():
        time.sleep(0.1)
        is_late.set()
        parked.wait()

    is_working, is_late, parked = threading.Event(), threading.Event(), threading.Barrier(4)
    atexit.register(park)
    atexit.unregister(session.stop_at_exit)
    atexit.register(session.stop_at_exit)
    if start == "step":
        tensorblame.step(int)()
    else:
        tensorblame.install_postmortem()
    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    is_working.wait()


def end_during_a_scan():
    one = torch.ones(1)

    class Late:
        def __del__(self, tensor=one, write=os.write):
            for _ in range(100):  # were each held up, they would outlast the test's patience
                tensor + 1
            write(1, b"ended")

    is_scanning, sys.late = threading.Event(), Late()
    heap.take_census = lambda _: (is_scanning.set(), time.sleep(1000))
    threading.Thread(target=tensorblame.holders, daemon=True).start()
    is_scanning.wait()


def a_thousand_recordings():
    def state():
        while psutil.Process().num_threads() > threads:  # the last scan's is on its way out
            time.sleep(0.01)
        hooks = (
            *sys.meta_path,
            *optimizer_hooks.values(),
            sys.excepthook,
            threading.excepthook,
            torch.autograd.profiler._prepare_profiler,
            atexit._ncallbacks(),
        )
        files = os.listdir("/proc/self/fd")
        return hooks, files, threading.enumerate(), sys.getrecursionlimit()

    def memory():
        gc.collect()
        usage = psutil.Process().memory_info()
        return len(gc.get_objects()), usage.rss, usage.vms

    def record(times):
        for _ in range(times):
            with tensorblame.profile() as run:
                train()
            assert run.report().steps == 1

    leave_out_heap_walks()
    Journal.add_users_modules = lambda _: None
    (train := trainer())()
    threads = psutil.Process().num_threads()
    before = state()
    record(100)
    warm = memory()
    record(900)
    assert state() == before, (state(), before)
    print(*(now - then for now, then in zip(memory(), warm, strict=True)))


if __name__ == "__main__":
    main(globals())
