"""The processes below a recording: where they leave their traces, and how they record."""

import contextlib
import json
import os
import tempfile
from dataclasses import dataclass, replace

from tensorblame.formats.tbt import family as folders
from tensorblame.formats.tbt.naming import TRACE_SUFFIX
from tensorblame.record.detail import Detail
from tensorblame.record.system.strangers import Lookout

# By process, the name of a temporary folder that stayed empty. It is used again, since libc
# never frees a value that the environment has had.
_unused: dict[int, str] = {}


@dataclass(frozen=True)
class Family:
    folder: str
    detail: Detail
    users_path: str | None = None
    is_temporary: bool = False
    opener: int = 0  # the id of the process that is to close it
    lookout: Lookout | None = None  # the opener's

    @staticmethod
    def open(trace: str | None, detail: Detail) -> "Family | None":
        """Beside the trace if that can be done, and else among the temporary files."""
        try:
            place = trace or os.path.join(tempfile.gettempdir(), "tensorblame")
            unused = None if trace else _unused.pop(os.getpid(), None)
            os.mkdir(folder := unused or folders.new_folder_for(place), 0o700)
        except OSError:
            return Family.open(None, detail) if trace else None
        return Family(folder, detail, is_temporary=not trace, opener=os.getpid(), lookout=Lookout())

    @staticmethod
    def of_ticket(ticket: str) -> "Family | None":
        """None if it has been closed."""
        with contextlib.suppress(ValueError, TypeError):
            folder, detail, users_path = json.loads(ticket)
            family = Family(folder, Detail(*detail), users_path)
            return family if family.is_open else None
        return None

    @property
    def ticket(self) -> str:
        """What a child needs to join."""
        return json.dumps([self.folder, self.detail, self.users_path])

    @property
    def is_open(self) -> bool:
        is_closed = os.path.exists(os.path.join(self.folder, folders.CLOSED))
        return os.access(self.folder, os.W_OK) and not is_closed

    @property
    def is_empty(self) -> bool:
        return not folders.names_in(self.folder)

    def of_program(self, users_path: str | None) -> "Family":
        return replace(self, users_path=users_path)

    def own_trace(self) -> str:
        return os.path.join(self.folder, f"{os.getpid()}{TRACE_SUFFIX}")

    def note_strangers(self) -> None:
        """Lists the processes below the opener that use PyTorch and are not recorded."""
        for stranger in self.lookout.look() if self.lookout else ():
            folders.add_entry(self.folder, stranger)

    def close(self) -> None:
        """No process joins after this. Only the opener's call counts."""
        if os.getpid() != self.opener:
            return
        if self.is_temporary and self.is_empty:
            _unused[self.opener] = self.folder
        if self.is_temporary or self.is_empty:
            folders.remove_folder(self.folder)
        with contextlib.suppress(OSError):  # unless it is gone
            open(os.path.join(self.folder, folders.CLOSED), "w").close()
