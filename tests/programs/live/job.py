"""A job that knows nothing of tensorblame. It answers each command on stdin with a line of JSON.

It trains the same few steps again and again, and fails if their result ever differs. With `leaky`
it keeps each output. With `busy` it never rests, and has threads, signals and children.
"""

import atexit
import ctypes
import json
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import time

import torch

PR_SET_PTRACER = 0x59616D61
IS_BUSY = "busy" in sys.argv
kept, expected, rounds = [], {}, {}
is_over = threading.Event()


def check(name, result):
    if expected.setdefault(name, result) != result:
        print(f"{name} gave {result}, and before {expected[name]}", file=sys.stderr, flush=True)
        os._exit(1)
    rounds[name] = rounds.get(name, 0) + 1


def steps(name):
    rows, width = (1024, 96) if IS_BUSY else (256, 32)
    while True:
        random = torch.Generator().manual_seed(0)
        weight = torch.randn(width, width, generator=random).requires_grad_()
        for _ in range(5):
            output = (torch.randn(rows, width, generator=random) @ weight).tanh()
            weight.grad = None
            output.square().mean().backward()
            with torch.no_grad():
                weight -= weight.grad
            if "leaky" in sys.argv:
                kept.append(output.detach())
            yield
        check(name, weight.sum().item())


def train_on_the_side(until, name):
    for _ in steps(name):
        if until.wait(0 if IS_BUSY else 0.01):
            return


def produce(items):
    while not is_over.is_set():
        items.put(json.dumps([{"key": str(number) * 300} for number in range(50)]))
    items.put(None)


def consume(items):
    for text in iter(items.get, None):
        check("queue", len(json.loads(text)))
        time.sleep(0.001)


def start_children():
    while not is_over.wait(0.05):
        check("child", subprocess.run(["echo", "hello"], capture_output=True).stdout)


def get_busy():
    items = queue.Queue(4)
    jobs = [(train_on_the_side, is_over, "side"), (produce, items), (consume, items)]
    for function, *arguments in (*jobs, [start_children]):
        threading.Thread(target=function, args=arguments).start()
    signal.signal(signal.SIGALRM, lambda *_: check("signal", 0))
    signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)


def state():
    files = []
    for fd in os.listdir("/proc/self/fd"):
        if os.path.isfile(path := f"/proc/self/fd/{fd}"):
            files.append(os.readlink(path))
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "known threads": len(threading.enumerate()),
        "files": sorted(files),
        "path": sys.path,
        "hooks": repr([sys.meta_path, threading.excepthook, sys.excepthook, os._exit]),
        "globals": sorted(globals()),
        "environment": dict(os.environ),
    }


def join():
    """The main thread waits for another, which trains until the next line comes."""
    done = threading.Event()
    worker = threading.Thread(target=train_on_the_side, args=(done, "joined"))
    threading.Thread(target=lambda: (os.read(0, 1), done.set())).start()
    worker.start()
    answer("joining")
    worker.join()


def block():
    answer("blocking")
    os.read(0, 1)


def profile():
    import tensorblame

    with tensorblame.profile() as run:
        torch.ones(1)
    return run.report().ended


def answer(value):
    print(json.dumps(value), flush=True)


def main():
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)  # where Yama limits it
    atexit.register(answer, "exited")
    if IS_BUSY:
        get_busy()
    commands = {"state": state, "join": join, "block": block, "profile": profile}
    commands |= {"rounds": lambda: rounds, "loaded": lambda: "tensorblame" in sys.modules}
    for _ in steps("main"):
        if select.select([0], [], [], 0 if IS_BUSY else 0.01)[0]:
            if not (line := os.read(0, 100).decode().strip()):
                break
            answer(commands[line]())
    signal.setitimer(signal.ITIMER_REAL, 0)
    is_over.set()


main()
