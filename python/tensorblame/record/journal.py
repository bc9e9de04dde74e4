"""Keeps the trace's RunInfo current, and turns our own faults into warnings and limits."""

import os
import platform
import sys
from collections.abc import Callable
from types import ModuleType

from tensorblame.errors import say
from tensorblame.extension import core
from tensorblame.model import run_info as notes
from tensorblame.model.limits import Limit
from tensorblame.model.origin import is_users
from tensorblame.model.sources import fingerprint
from tensorblame.record.outlines import Outlines
from tensorblame.redact.messages import describe_fault


class Journal:
    def __init__(self, program: str, before_saving: Callable[[], None]) -> None:
        self.info = notes.RunInfo(
            program,
            platform.python_version(),
            pid=os.getpid(),
            parent=os.getppid(),
            is_redacted=True,
        )
        self._before_saving = before_saving
        self._limits: dict[tuple[str, str], Limit] = {}
        self._causes: set[str] = set()
        self._next_frame = 0
        self._outlines = Outlines(self.info)

    def add_limit(self, limit: Limit) -> None:
        """Notes something that the run cannot see. It replaces one of that code and subject."""
        self._limits[limit.code, limit.subject] = limit
        self.info.limits = list(self._limits.values())

    def add_source(self, file: str) -> None:
        if file not in self.info.fingerprints and os.path.isabs(file):
            crc = fingerprint(file)
            if crc is not None:
                self.info.fingerprints[file] = crc

    def add_users_modules(self) -> None:
        """Fingerprint all of the user's modules, since one may store tensors and allocate none."""
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if type(file) is str and file.endswith(".py") and is_users(file, self.info.origins):
                self.add_source(file)

    def save(self) -> None:
        """Write `info` to the trace. It never raises, and in a fork does nothing."""
        if os.getpid() != self.info.pid:
            return
        try:
            self._before_saving()
            files, self._next_frame = core.files_since(self._next_frame)
            for file in files:
                self.add_source(file)
            core.note(notes.RUN_KEY, notes.pack(self.info))
            self._outlines.add(files)
        except Exception as error:
            self.give_up("keeping notes in the trace", error)

    def give_up(self, activity: str, error: Exception) -> None:
        """Note that a fault has ended `activity`. Warn once for each activity and each fault."""
        cause = describe_fault(error)
        if ("fault", activity) not in self._limits and repr(error) not in self._causes:
            say(f"tensorblame: gave up {activity}: {cause}. The program goes on.")
        self._causes.add(repr(error))
        self.info.had_fault = True
        self.add_limit(Limit("fault", activity, detail=cause))

    def guard(self, activity: str, action: Callable[[], object]) -> bool:
        """Run `action` and return whether it succeeded. A fault costs a warning, not the job."""
        try:
            action()
        except Exception as error:
            self.give_up(activity, error)
            self.save()
            return False
        return True
