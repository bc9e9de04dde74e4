"""What the Python side has to say about a run, kept current in the trace."""

import os
import platform
import sys
import time
from collections.abc import Callable
from types import ModuleType

from tensorblame.errors import TensorblameError, say
from tensorblame.extension import core
from tensorblame.trace import notes
from tensorblame.trace.origin import is_users
from tensorblame.trace.sources import fingerprint


class Journal:
    def __init__(
        self, program: str, origins: list[tuple[str, int]], before_saving: Callable[[], None]
    ) -> None:
        self.info = notes.RunInfo(
            program, platform.python_version(), started=time.time(), origins=origins
        )
        self._before_saving = before_saving
        self._limits: dict[str, str] = {}
        self._next_frame = 0

    def limit(self, topic: str, message: str) -> None:
        """Notes something that the run cannot see. A later message replaces one on its topic."""
        self._limits[topic] = message

    def add_source(self, file: str) -> None:
        if file not in self.info.fingerprints and os.path.isabs(file):
            crc = fingerprint(file)
            if crc is not None:
                self.info.fingerprints[file] = crc

    def add_users_modules(self) -> None:
        """The statement that stores a tensor may be in a file that never allocates one."""
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if type(file) is str and file.endswith(".py") and is_users(file, self.info.origins):
                self.add_source(file)

    def save(self) -> None:
        self._before_saving()
        files, self._next_frame = core.files_since(self._next_frame)
        for file in files:
            self.add_source(file)
        self.info.limits = list(self._limits.values())
        core.note(notes.RUN_KEY, notes.pack(self.info))

    def guard(self, activity: str, action: Callable[[], object]) -> bool:
        """Runs our own code inside the user's program: a fault costs one warning, not the job."""
        try:
            action()
        except Exception as error:
            cause = str(error) if isinstance(error, TensorblameError) else repr(error)
            if activity not in self._limits:
                say(f"tensorblame: gave up {activity}: {cause}. The program goes on.")
            self.limit(activity, f"tensorblame gave up {activity}: {cause}.")
            self.save()
            return False
        return True
