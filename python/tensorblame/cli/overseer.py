"""What the supervisor of `tensorblame run` does: it minds the job's children, and reports."""

import argparse
import contextlib
import mmap
import os
import pickle
import signal
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tensorblame.cli import gate, output
from tensorblame.errors import say
from tensorblame.formats.opening import open_run
from tensorblame.formats.tbt.family import add_entry, own_traces
from tensorblame.formats.tbt.header import mark_ended
from tensorblame.formats.tbt.liveness import is_alive
from tensorblame.job.folding import Folding
from tensorblame.job.summaries import is_large, leave_summary, read_summary
from tensorblame.model.family import Entry
from tensorblame.record.family import Family
from tensorblame.record.system.host import kills_for_memory
from tensorblame.redact.messages import describe_fault
from tensorblame.session.conclude import print_report

if TYPE_CHECKING:
    from tensorblame.report import Report

_ROOM = 1 << 16
_FOLDED_AT_ONCE = 32
_POLLS_FOR_A_KILL = 60  # a large process is slow to die
_SECONDS_FOR_STRAGGLERS = 3


@dataclass(frozen=True)
class Standing:
    """What the job has told of itself."""

    pid: int = 0  # until it records
    trace: str | None = None  # as it was asked for, from the folder where the command was typed
    tag: str = ""  # for the names of the other files
    is_command: bool = False  # it has gone on as another program, which cannot end the trace
    status: int | None = None  # once it has been reported on


def _leave_summaries(report: "Report") -> None:
    for path in filter(None, (rank.file for rank in report.ranks)):
        with contextlib.suppress(Exception):  # the report has told of any fault
            if not read_summary(path):
                leave_summary(path, open_run(path))


class Overseer:
    """Make it before the job is forked off. The two then share `standing`."""

    def __init__(
        self, options: argparse.Namespace, outputs: output.Outputs, family: Family | None
    ) -> None:
        self._options, self._outputs, self._family = options, outputs, family
        self._folding = Folding(family.folder) if family else None
        self._kills = deque([kills_for_memory()], maxlen=_POLLS_FOR_A_KILL)
        self._shared = mmap.mmap(-1, _ROOM)
        self._write(Standing())

    @property
    def standing(self) -> Standing:
        standing: Standing = pickle.loads(self._shared)
        return standing

    def _write(self, standing: Standing) -> None:
        content = pickle.dumps(standing)
        self._shared[: len(content)] = content

    def note_trace(self, trace: str | None, tag: str) -> None:
        self._write(Standing(os.getpid(), trace, tag))

    def note_exec(self) -> None:
        self._write(replace(self.standing, is_command=True))

    def note_status(self, status: int) -> None:
        self._write(replace(self.standing, status=status))

    def deliver(self, report: "Report | None") -> int:
        """Print and write it. Return the exit status to use if the job's own is 0."""
        if report:
            print_report(report, lead="\n")
            self._outputs.write_report(report, self.standing.tag)
        status = output.BAD_INPUT if self._outputs.has_failed else gate.judge(report, self._options)
        self.note_status(status)
        return status

    def poll(self) -> None:
        self._kills.append(kills_for_memory())
        self._mind_children(_FOLDED_AT_ONCE)

    def conclude(self, code: int) -> int:
        """Takes the job's exit code. It reports, unless the job has done so or has not begun."""
        standing = self.standing
        try:
            if not standing.pid or standing.status is not None:
                return standing.status or 0
            status = self.deliver(report := self._report(standing, code))
            if report and is_large(report.world_size):
                _leave_summaries(report)
            return status
        except KeyboardInterrupt:
            output.say_interrupted(standing.trace)
            raise
        finally:
            if self._family:
                replace(self._family, opener=os.getpid()).close()

    def _mind_children(self, most_folded: int | None) -> None:
        try:
            if self._family:
                self._family.note_strangers()
            if self._folding:
                self._folding.fold(most_folded)
        except Exception as fault:
            if self._folding:
                say(f"tensorblame: gave up thinning the children's traces: {describe_fault(fault)}")
            self._folding = None

    def _wait_for_stragglers(self, folder: str) -> None:
        """Lightning's first rank does not wait for the others."""
        deadline = time.monotonic() + _SECONDS_FOR_STRAGGLERS
        while any(map(is_alive, own_traces(folder).values())) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _report(self, standing: Standing, code: int) -> "Report | None":
        from tensorblame.cli.inputs import Inputs

        folder = self._family.folder if self._family else None
        if folder and code and kills_for_memory() > self._kills[0]:
            pid = standing.pid if code == -signal.SIGKILL else 0
            add_entry(folder, Entry(pid=pid, was_killed_for_memory=True))
        if folder and code >= 0:
            self._wait_for_stragglers(folder)
        self._mind_children(None)
        if standing.trace is None:
            say("tensorblame: there is no report, as the job had no trace and left abruptly")
            return None
        if standing.is_command and code >= 0:
            mark_ended(standing.trace, has_failed=code > 0)
        try:
            inputs = Inputs([standing.trace], source=not self._options.no_source, children=folder)
            return inputs.report(with_charts=bool(self._options.html))
        except Exception as fault:
            say(f"tensorblame: could not make the report: {describe_fault(fault)}")
            return None
