"""The job's own side of `tensorblame run`. It is imported before the script's folder can shadow a
module that it needs."""

import argparse
import os
import signal
import sys

from tensorblame.cli import output
from tensorblame.cli.overseer import Overseer
from tensorblame.cli.program import Program, find_command
from tensorblame.errors import NestingError, TensorblameError, say
from tensorblame.extension import core
from tensorblame.record.detail import Detail
from tensorblame.record.family import Family
from tensorblame.record.isolation import isolated
from tensorblame.record.recording import Recording
from tensorblame.record.system.strangers import descendants
from tensorblame.record.trace_file import TraceFile
from tensorblame.session.conclude import stop_and_diagnose
from tensorblame.session.exits import before_os_exit
from tensorblame.session.follower import tell_parent
from tensorblame.session.ownership import Owner, session


class Job:
    def __init__(
        self, options: argparse.Namespace, overseer: Overseer, detail: Detail, family: Family | None
    ) -> None:
        self._options, self._overseer, self._detail, self._family = (
            options,
            overseer,
            detail,
            family,
        )
        self._has_ended = False

    def run(self, target: str, arguments: list[str], trace: str) -> int:
        """It ends as the program does. The supervisor gives the gates their say."""
        command = None if self._options.is_module else find_command(target)
        if command:
            self._start(target, trace, None)
            self._overseer.note_exec()
            return _become(command, [target, *arguments])
        program = Program(target, arguments, is_module=self._options.is_module)
        recording, pid = self._start(target, trace, program.users_path), os.getpid()
        before_os_exit(lambda status: self._end(recording, SystemExit(status), is_abrupt=True))
        ending = program.run()
        if isinstance(ending, NestingError):
            self._overseer.note_status(0)
        elif os.getpid() == pid:
            ending = self._end(recording, ending) or ending
        if isinstance(ending, KeyboardInterrupt):
            sys.excepthook = lambda *_: None  # already printed; Python then dies of SIGINT
        if isinstance(ending, SystemExit | KeyboardInterrupt | NestingError):
            raise ending
        return 1 if ending else 0

    def _start(self, target: str, trace: str, users_path: str | None) -> Recording:
        def on_named(file: TraceFile) -> None:
            self._overseer.note_trace(file.path, file.output_tag)
            tell_parent(file)

        recording = Recording(
            trace,
            self._detail,
            is_default_path=not self._options.trace,
            program=target,
            users_path=users_path,
            family=self._family and self._family.of_program(users_path),
        )
        recording.file.on_named, recording.file.is_whole_jobs = on_named, True
        session.start(Owner.RUN, recording)
        self._overseer.note_trace(recording.file.path, recording.file.output_tag)
        if recording.file.path:
            say(f"tensorblame: recording to {recording.file.path}")
        return recording

    @isolated
    def _end(
        self, recording: Recording, ending: BaseException | None, *, is_abrupt: bool = False
    ) -> KeyboardInterrupt | None:
        """The supervisor reports if children may be at work, or if the job is in a hurry. It needs
        the trace for that, which this process does not."""
        if self._has_ended:
            return None
        self._has_ended = True
        has_children = any(descendants(os.getpid())) or not (
            self._family is None or self._family.is_empty
        )
        try:
            if (
                (is_abrupt or has_children)
                and _stops(recording, ending)
                and recording.file.is_whole()
            ):
                return None
            source = not self._options.no_source
            self._overseer.deliver(stop_and_diagnose(recording, ending, source=source))
        except KeyboardInterrupt as interrupt:
            self._overseer.note_status(output.BAD_INPUT)
            output.say_interrupted(recording.file.path)
            return interrupt
        return None


def _stops(recording: Recording, ending: BaseException | None) -> bool:
    try:
        recording.stop(ending)
    except Exception:  # making the report here will tell of it
        return False
    return True


def _become(command: str, words: list[str]) -> int:
    """It is then recorded as any child is."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python
        signal.signal(ignored, signal.SIG_DFL)
    core.flush()
    try:
        os.execv(command, words)
    except OSError as error:
        raise TensorblameError(f"cannot run {words[0]}: {error.strerror}") from None
