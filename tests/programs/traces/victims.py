"""Forks recordings that are killed at random moments, and prints what each left, as JSON lines.

python victims.py FOLDER COUNT
"""

import ctypes
import json
import mmap
import os
import random
import signal
import struct
import sys
import time
from pathlib import Path

import torch

from tensorblame.errors import TensorblameError
from tensorblame.extension import core
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model.trace import Pool
from tensorblame.record.detail import Detail
from tensorblame.record.recording import Recording
from tensorblame.report import report_on
from tensorblame.session.ownership import Owner, session

CAP, SIZE = 256 << 10, 777
BALLAST = 9000  # live blocks: with the filler, checkpoints then take much of the time
PHASES = ["starting", "running", "stopping"]

shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("d")  # allocations made, then the times
timers = ctypes.CDLL("librt.so.1")


def kill_self_in(seconds):
    """The kernel's timer is exact to microseconds, where a parent would first have to wake."""
    timer, event = ctypes.c_void_p(), struct.pack("Pi52x", 0, signal.SIGKILL)
    assert timers.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    setting = struct.pack("4l", 0, 0, *divmod(int(seconds * 1e9) + 1, 10**9))
    assert timers.timer_settime(timer, 0, setting, None) == 0


def life(path, scans, enter):
    if not scans:  # which would take nearly all of the time; the hooks are in already
        del sys.modules["torch"]
    sys.addaudithook(lambda event, about: event == "open" and about[0] == str(path) and enter(0))
    recording = session.start(Owner.PROFILE, Recording(str(path), Detail(cap=CAP)))
    sys.modules["torch"] = torch
    enter(1)
    for number in range(BALLAST):
        core.adopt(Pool.PINNED, 0, (number + 1) << 12, 4096)
    for number in range(1500):
        torch.empty(SIZE, dtype=torch.uint8)
        shared[0] = number + 1
        if number % 10 == 0:
            core.note("filler", bytes(5000))
        if number % 100 == 0:
            core.mark_step()
    enter(2)
    recording.stop()
    enter(3)


def live_and_die(path, scans, phase=None, seconds=0):
    """Returns how long each phase took."""

    def enter(index):
        shared[1 + index] = time.monotonic()
        if index == phase:
            kill_self_in(seconds)

    shared[0] = 0
    path.unlink(missing_ok=True)
    if (child := os.fork()) == 0:
        try:
            life(path, scans, enter)
            if phase is not None:
                signal.pause()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == (0 if phase is None else -signal.SIGKILL)
    return [shared[2 + index] - shared[1 + index] for index in range(len(PHASES))]


def remains(path):
    if not path.exists():
        return {"size": 0}
    found = {"size": path.stat().st_size, "made": shared[0]}
    try:
        trace = read_trace(str(path))
    except TensorblameError as error:
        return {**found, "error": str(error)}
    with open(path) as file:
        header = read_header(file.fileno(), "")
    sites = [site for site in trace.sites if site.total == site.calls * SIZE]
    return {
        **found,
        "ended": trace.ended,
        "damage": [limit.code for limit in trace.damage],
        "faults": [limit for limit in report_on(trace).limits if "failed" in limit],
        "recorded": sum(site.calls for site in sites),
        "live": sum(site.live_blocks for site in sites),
        "in_checkpoint": header.generation > 0 and header.other.length == 0,
    }


def main(folder, count):
    generator, path = random.Random(0), Path(folder, "victim.tbt")
    session.start(Owner.PROFILE, Recording(str(path))).stop()
    quickest = [*map(min, *(live_and_die(path, False) for _ in range(5)))]
    lengths = {False: quickest, True: live_and_die(path, True)}
    for number in range(int(count)):
        scans, phase = number % 25 == 0, generator.choice([0, 1, 1, 2])
        # The file is opened and closed early in its phase.
        share = generator.random() ** (1 if phase == 1 or scans else 2)
        live_and_die(path, scans, phase, share * lengths[scans][phase])
        print(json.dumps({"phase": PHASES[phase], **remains(path)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
