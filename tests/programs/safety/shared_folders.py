"""Jobs that record into a folder which other jobs use, or onto a file server."""

import ctypes
import multiprocessing
import os
import random
import signal
import sys
import time
from dataclasses import replace

import torch

import tensorblame
from programs import main
from programs.jobs import churn, kill_self, leak, leave_out_heap_walks, quick_leak, recording
from tensorblame.cli import main as command
from tensorblame.cli import run
from tensorblame.extension import core
from tensorblame.formats.tbt import liveness
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.record import trace_name as claims
from tensorblame.record.recording import Recording
from tensorblame.record.system.ranks import Place
from tensorblame.session.ownership import Owner, session


def start_job(path="run.tbt", *, elsewhere=False):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        if elsewhere:
            liveness._process_table = lambda: "another machine's"
        session.start(Owner.PROFILE, Recording(path))
        os.write(writing, b".")
        time.sleep(100)
        os._exit(1)
    os.read(reading, 1)
    return child


def kill(child):
    os.kill(child, signal.SIGKILL)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)


def show_ending():
    print(read_trace("run.tbt").ended, flush=True)


def record():
    try:
        with recording("run.tbt") as running:
            print(running.file.path, flush=True)
    except tensorblame.TensorblameError:
        print("refused", flush=True)


def leak_until_killed():
    quick_leak()
    kill_self()


def two_steps():
    leave_out_heap_walks()
    leak(2)


def run_as_process_1(program):
    run._default_trace = lambda _: "train-1.tbt"
    sys.argv[1:] = ["run", "--json", "report.json", __file__, program]
    command.main()


def default_name_gains_a_rank():
    leave_out_heap_walks()
    for _ in range(2):
        with recording("run.tbt", is_default_path=True) as running:
            running.file.rename_for(Place("rank1", 1, 2))
            os.closerange(3, 4096)


def job_here():
    leave_out_heap_walks()
    job = start_job()
    show_ending()
    record()
    kill(job)
    show_ending()
    record()


def process_id_reused():
    leave_out_heap_walks()

    earlier = replace(liveness.Process.this(), started=1)
    liveness.Process.this = lambda: earlier
    kill(start_job())
    show_ending()


def job_elsewhere():
    leave_out_heap_walks()
    job = start_job(elsewhere=True)
    show_ending()
    kill(job)
    show_ending()
    os.utime("run.tbt", (time.time() - 300,) * 2)
    show_ending()


def idle_job_elsewhere():
    leave_out_heap_walks()
    start_job(elsewhere=True)
    time.sleep(0.1)
    os.utime("run.tbt", (0, 0))
    while os.path.getmtime("run.tbt") == 0:
        time.sleep(0.05)
    print(read_trace("run.tbt").info.limits[-1].code)
    record()


def racing_siblings():
    fork = multiprocessing.get_context("fork")
    barrier = fork.Barrier(6)

    def work():
        barrier.wait()
        with recording("run.tbt"):
            barrier.wait(60)

    del sys.modules["torch"]
    for _ in range(4):  # the later rounds race to replace old traces
        processes = [fork.Process(target=work) for _ in range(6)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert [process.exitcode for process in processes] == [0] * 6


def killed_while_claiming():
    leave_out_heap_walks()

    claims._LONGEST_TURN = 1000
    if not os.fork():
        with claims.claim("run.tbt", None):
            kill_self()
    os.wait()
    record()


def calls_to_the_file_server():
    calls = ctypes.c_long.in_dll(ctypes.CDLL(None), "calls_on_main_thread")
    before = calls.value
    leave_out_heap_walks()
    churn(100_000)
    leak()
    print(calls.value - before)


def hangs_until_killed():
    leave_out_heap_walks()
    churn(777)
    while 777 not in [site.calls for site in read_trace("run.tbt").sites]:
        time.sleep(0.01)
    kill_self()


def capped_trace():
    leave_out_heap_walks()
    kept = []
    with recording("run.tbt", cap=1 << 20), open("run.tbt") as file:
        for _ in range(30):
            kept.append(torch.empty(7001, dtype=torch.uint8))
            churn(9000)
            core.mark_step()
            assert read_trace("run.tbt").damage == []
        print(read_header(file.fileno(), "").generation)


def killed_at_random():
    def work(name, steps_done):
        with recording(name, cap=1 << 18):
            for step in range(10**9):
                churn(1000)
                core.mark_step()
                if step % 10 == 0:
                    core.flush()
                    os.write(steps_done, b".")

    leave_out_heap_walks()
    random.seed(0)
    for number in range(12):
        reading, writing = os.pipe()
        child = os.fork() or work(f"{number}.tbt", writing)
        flushes = len([os.read(reading, 1) for _ in range(random.randint(1, 6))])
        time.sleep(random.random() / 50)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        print(flushes * 10 - 9)


if __name__ == "__main__":
    main(globals())
