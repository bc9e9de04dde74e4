"""Counts the instructions of some work under callgrind, which no noise disturbs."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness import WARM_UP_BURSTS, Mode, Prepare, in_child

_SWITCH = """
#include <valgrind/callgrind.h>
void begin(void) { CALLGRIND_START_INSTRUMENTATION; CALLGRIND_ZERO_STATS; }
void end(const char *name) { CALLGRIND_DUMP_STATS_AT(name); CALLGRIND_STOP_INSTRUMENTATION; }
"""


def counts_of(script: str) -> dict[str, int]:
    """Runs `script --count SWITCH`, which must call `count`."""
    with tempfile.TemporaryDirectory() as folder:
        switch = f"{folder}/switch.so"
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", switch]
        subprocess.run(compiler, input=_SWITCH, text=True, check=True)
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        valgrind.append(f"--callgrind-out-file={folder}/counts.%p")
        subprocess.run([*valgrind, sys.executable, script, "--count", switch], check=True)
        pattern = re.compile(r"Client Request: (.*?)\n.*?^totals: (\d+)", re.DOTALL | re.MULTILINE)
        dumps = (pattern.search(path.read_text()) for path in Path(folder).glob("counts.*"))
        return {dump[1]: int(dump[2]) for dump in dumps if dump}


def count(switch_path: str, work_name: str, prepare: Prepare, modes: Mapping[str, Mode]) -> None:
    switch = ctypes.PyDLL(switch_path)

    def measure(name: str, mode: Mode) -> None:
        work = prepare()
        with mode():
            for _ in range(WARM_UP_BURSTS):
                work()
            switch.begin()
            work()
            switch.end(f"{work_name}/{name}".encode())
            os.kill(os.getpid(), signal.SIGKILL)

    for name, mode in modes.items():
        os.waitpid(in_child(lambda _, name=name, mode=mode: measure(name, mode))[0], 0)
