"""Runs one probe: the script in a fresh process, until it has made its steps."""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import psutil

from tensorblame.errors import TensorblameError
from tensorblame.fit.command import Command
from tensorblame.fit.journal import undo
from tensorblame.fit.processes import end_processes
from tensorblame.model.fit import Outcome, ProbeSummary
from tensorblame.model.probe import FEWEST_STEPS, DeviceRecord, Order, ProcessRecord
from tensorblame.record.probe.folder import VARIABLE, Folder
from tensorblame.record.probe.guard import preload
from tensorblame.record.system import host
from tensorblame.session.startup import with_startup
from tensorblame.units import MIB, counted

_POLL_SECONDS = 0.05
_LONG_GRACE, _SHORT_GRACE = 120, 2  # seconds for the other ranks to end by themselves
_LEAST_HOST_MEMORY = 256 * MIB
_LAST_LINES = 12
# Loggers would make a run on their server for each probe.
_QUIET = {"WANDB_MODE": "disabled", "COMET_MODE": "DISABLED", "NEPTUNE_MODE": "debug"}
_HOPELESS = re.compile(
    r"(Import|ModuleNotFound|Syntax|Indentation|Name|Attribute|FileNotFound|Permission)Error\b"
    r"|.*: error: (unrecognized|the following) arguments"
)
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


@dataclass(frozen=True)
class Probe:
    value: int
    order: Order
    outcome: Outcome
    records: list[ProcessRecord]  # by rank
    seconds: float
    status: int | None = None  # the script's, if it ended by itself
    output: tuple[str, ...] = ()  # its last lines
    filled_host: bool = False  # it was ended before the machine ran out of memory

    @property
    def steps(self) -> int:
        return min((record.steps for record in self.records), default=0)

    @property
    def devices(self) -> dict[tuple[int, str], DeviceRecord]:
        """By the process's place among the records, and name. The host only without a GPU."""
        found = {
            (place, device.name): device
            for place, record in enumerate(self.records)
            for device in record.devices
        }
        return {key: device for key, device in found.items() if device.room} or found

    @property
    def peak(self) -> int | None:
        peaks = [device.peak for device in self.devices.values()]
        return (sum if self.is_on_host else max)(peaks) if peaks else None

    @property
    def is_on_host(self) -> bool:
        return any(device.room is None for device in self.devices.values())

    @property
    def has_finished(self) -> bool:
        return self.status == 0

    @property
    def is_hopeless(self) -> bool:
        """Whether it failed with an error that no other value would mend."""
        return any(_HOPELESS.match(line) for line in self.output[-1:])

    @property
    def has_whole_steps(self) -> bool:
        is_whole = self.has_finished or self.steps >= FEWEST_STEPS
        return self.outcome != "failed" and bool(self.devices) and is_whole

    def summary(self) -> ProbeSummary:
        facts = self.outcome, self.steps, self.peak, round(self.seconds)
        return ProbeSummary(self.value, self.order.changes, *facts)


class Child(Protocol):
    @property
    def pid(self) -> int: ...
    def wait(self) -> int: ...


def _has_ended(child: Child) -> bool:
    """Without waiting for it, which would free its id for another process."""
    return psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE


def _last_lines(path: str) -> tuple[str, ...]:
    with open(path, errors="replace") as file:
        return tuple(deque((line.rstrip() for line in file if line.strip()), _LAST_LINES))


def _check(record: ProcessRecord) -> None:
    if record.ending == "too long" and record.steps < FEWEST_STEPS:
        raise TensorblameError(
            "a step of the script allocates too often for a probe to keep. Make it shorter, as "
            "with fewer accumulation steps or new tokens, or leave out a first evaluation"
        )


def _check_loss(path: str | None, records: list[ProcessRecord]) -> None:
    """A script that had ended or run out of memory by then has told all that it can."""
    has_ended = any(record.ending in ("finished", "out of memory") for record in records)
    steps = min((record.steps for record in records), default=0)
    if path and not has_ended and steps < FEWEST_STEPS:
        raise TensorblameError(
            f"the script deletes or overwrites {path} before its second step, and a probe "
            "must not. It is untouched. Move it away, or have the script write elsewhere"
        )


def _graces(cut: list[ProcessRecord], steps_at_loss: dict[int, int] | None) -> list[int]:
    """For each reason to end the probe, how long its other processes may go on."""
    graces = [_LONG_GRACE if record.ending == "stopped" else _SHORT_GRACE for record in cut]
    if steps_at_loss is not None:  # the guard may have stopped a process that leaves no record
        graces.append(_SHORT_GRACE if len(steps_at_loss) > 1 else 0)
    return graces


def _outcome(records: list[ProcessRecord], status: int | None) -> Outcome:
    if any(record.ending == "out of memory" for record in records):
        return "out of memory"
    return "ran" if records and not status else "failed"


class Prober:
    def __init__(self, command: Command, timeout: float) -> None:
        self._command, self._timeout = command, timeout

    def run(self, value: int, order: Order, on_steps: Callable[[int], object] = int) -> Probe:
        """`on_steps` hears the count so far. Raises TensorblameError if no probe can work."""
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="tensorblame-") as path:
            folder = Folder(path)
            with folder.opened_with(order):
                arguments, output = self._command.arguments(value), folder.file("output")
                child = self.spawn(arguments, self._environment(value, order, folder), output)
                try:
                    has_room = self._wait(child, folder, on_steps)
                    has_ended = _has_ended(child)
                finally:
                    end_processes(child.pid, folder)
                    status = child.wait()
                    undo(folder)
            if faults := folder.faults():
                raise TensorblameError(f"could not record the probe: {faults[0]}")
            records = sorted(map(folder.record_of, folder.processes_with_record()), key=_rank)
            for record in records:
                _check(record)
            _check_loss(folder.file_at_stake(), records)
            own_status = status if has_ended else None
            outcome = _outcome(records, own_status) if has_room else "out of memory"
            seconds = time.monotonic() - began
            lines = _last_lines(output)
            return Probe(value, order, outcome, records, seconds, own_status, lines, not has_room)

    def spawn(self, arguments: list[str], environment: dict[str, str], output: str) -> Child:
        """In a session of its own, so that Ctrl-C does not make it save a last checkpoint."""
        with open(output, "wb") as file:
            return subprocess.Popen(
                [sys.executable, *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def _environment(self, value: int, order: Order, folder: Folder) -> dict[str, str]:
        path = with_startup(os.environ.get("PYTHONPATH"))
        own = {VARIABLE: folder.path, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        own["LD_PRELOAD"] = preload(folder, os.environ.get("LD_PRELOAD", ""))
        if "expandable-segments" in order.changes:
            earlier = next(filter(None, map(os.environ.get, _SETTINGS)), None)
            settings = ",".join(filter(None, [earlier, "expandable_segments:True"]))
            own |= dict.fromkeys(_SETTINGS, settings)
        if "bf16" in order.changes:  # accelerate and Trainer also turn the outputs back to float32
            own["ACCELERATE_MIXED_PRECISION"] = "bf16"
        return {**os.environ, **_QUIET, **own, **self._command.variables(value)}

    def _wait(self, child: Child, folder: Folder, on_steps: Callable[[int], object]) -> bool:
        """Until all records are there. False if the machine is about to run out of memory."""
        records: dict[int, ProcessRecord] = {}
        steps: dict[int, int] = {}
        last_news, stop_at = time.monotonic(), math.inf
        while not _has_ended(child) and not folder.faults():
            now, before, steps = time.monotonic(), steps, folder.steps_by_process()
            last_news = now if steps != before else last_news
            on_steps(min(steps.values(), default=0))
            for pid in set(folder.processes_with_record()) - records.keys():
                records[pid] = folder.record_of(pid)
            cut = [record for record in records.values() if record.ending != "finished"]
            if graces := _graces(cut, steps if folder.file_at_stake() else None):
                is_asked = folder.is_asked_to_stop()
                has_all_ranks = is_asked or (cut and len(records) >= cut[0].local_ranks)
                if has_all_ranks and all(
                    pid in records or not psutil.pid_exists(pid) for pid in steps
                ):
                    break
                stop_at = min(stop_at, now + min(graces))
                if now >= stop_at and not is_asked:
                    folder.ask_to_stop()
            if host.available_bytes() < _LEAST_HOST_MEMORY:
                return False
            if now - last_news > self._timeout:
                raise TensorblameError(
                    f"the script made no step in {counted(round(self._timeout), 'second')}. "
                    "If it needs longer, raise --timeout"
                )
            time.sleep(_POLL_SECONDS)
        return True


def _rank(record: ProcessRecord) -> int:
    return record.rank
