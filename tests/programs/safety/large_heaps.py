"""Jobs with a large heap, or with little free memory."""

import functools
import gc
import os
import time

import psutil
import torch

import tensorblame
from programs import main
from programs.jobs import during_scans, holders_in, recording, trainer
from tensorblame.record.system import host

SAMPLES = {
    "tensors": lambda: [{"ids": torch.ones(16), "label": torch.ones(1)} for _ in range(150_000)],
    "records": lambda: [{"path": str(n), "boxes": [[n], [n]]} for n in range(500_000)],
    "vocabulary": lambda: {str(n): n for n in range(3_000_000)},
    "nested": lambda: [[[n] for n in range(1000)] for _ in range(1500)],
    "chain": lambda: functools.reduce(lambda tail, n: [n, tail], range(1_500_000), None),
}


def peak_of_a_healthy_job(samples):
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if "VmHWM" in line)

    global data
    gc.disable()
    data, train = SAMPLES[samples](), trainer()
    train()
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # the peak starts again from here
    before = peak()
    with tensorblame.profile() as run:
        for _ in range(24):
            train()
    print(before, peak(), run.report().verdict)


def with_a_forked_worker():
    global data
    gc.disable()
    data, train = [(torch.ones(4), [n]) for n in range(200_000)], trainer()
    train()
    gc.freeze()
    with recording():
        if not (child := os.fork()):
            time.sleep(1000)
        before = psutil.Process(child).memory_full_info().uss
        for _ in range(12):
            train()
        print(psutil.Process(child).memory_full_info().uss - before)


def building_a_data_set():
    global data
    scans = []
    during_scans(lambda: scans.append(1))
    with recording():
        data = [torch.ones(256) for _ in range(300_000)]
        print(len(scans))


def short_of_memory(free_mebibytes, leaks):
    global data, kept
    data, train, kept = [[n] for n in range(100_000)], trainer(), []
    train()
    with tensorblame.profile() as run:
        host.available_bytes = lambda: free_mebibytes << 20
        for _ in range(24):
            train()
            if leaks:
                kept.append(torch.ones(1 << 16))
    report = run.report()
    print(report.verdict, holders_in(report), *report.limits, sep="|")


def one_of_four_ranks():
    def own():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    host.memory_limit = lambda: 8 << 30
    host.available_bytes = lambda: (5 << 30) - own() - 3 * len(kept) * (8 << 20)
    train, kept = trainer(), []
    with tensorblame.profile() as run:
        for _ in range(24):
            train()
            kept.append(torch.ones(1 << 21))
        print(host.available_bytes() // (32 << 20))
    print(run.report().findings[0].steps_left, run.report().host.others >> 30)


if __name__ == "__main__":
    main(globals())
