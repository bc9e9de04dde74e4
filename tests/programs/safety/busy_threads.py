"""Jobs in which another thread is inside a PyTorch operation when a scan is due."""

import threading
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tensorblame
from programs import main
from programs.jobs import holders_in, leak, leave_out_heap_walks, recording, trainer
from tensorblame.extension import core
from tensorblame.record.scan import heap
from tensorblame.record.torch_api.operations import BusyError, tensors_at_rest

has_begun, may_end = threading.Event(), threading.Event()


class Stuck(TorchDispatchMode):
    """Calls back into Python from inside an operation, and stays there until it is told."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        has_begun.set()
        may_end.wait()
        return function(*arguments, **(keywords or {}))


def start_long_operation(tensor):
    def work():
        with Stuck():
            torch.add(tensor, 1, out=tensor)

    (thread := threading.Thread(target=work)).start()
    has_begun.wait()
    return thread


def long_operation():
    def collect(*arguments, **keywords):
        reads.append(may_end.is_set())
        return collect_hidden(*arguments, **keywords)

    collect_hidden, heap.collect_hidden = heap.collect_hidden, collect
    tensor, train, kept, reads = torch.ones(4), trainer(), [], []
    with tensorblame.profile() as run:
        reads.clear()
        thread = start_long_operation(tensor)
        for step in range(60):
            train()
            kept.append(torch.ones(1 << 16))
            if step == 12:
                may_end.set()
                thread.join()
    print(set(reads), holders_in(run.report()))


def endless_operation():
    tensor, train = torch.ones(4), trainer()
    with tensorblame.profile() as run:
        thread = start_long_operation(tensor)
        for _ in range(20):
            train()
    may_end.set()
    thread.join()
    print(run.report().verdict, *run.report().limits)


def waiting_thread():
    future = torch.futures.Future()
    with tensorblame.profile() as run:
        (thread := threading.Thread(target=future.wait)).start()
        leak()
        future.set_result(None)
        thread.join()
    print(holders_in(run.report()), run.report().limits)


def long_read():
    def work():
        while not done.is_set():
            counter.add_(1)

    def moves_within(seconds):
        before = values[0]
        time.sleep(seconds)
        return bool(values[0] != before)

    def look(_):
        with tensors_at_rest(5):
            print(moves_within(10.5))
        print(moves_within(1))
        try:
            with tensors_at_rest(5):
                print("read")
        except BusyError:
            print("refused")

    counter, done = torch.zeros(1, dtype=torch.long), threading.Event()
    values = counter.numpy()
    leave_out_heap_walks()
    with recording():
        (thread := threading.Thread(target=work)).start()
        core.call_paused(look)
        done.set()
        thread.join()


if __name__ == "__main__":
    main(globals())
