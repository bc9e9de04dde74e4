"""The private folder through which `tensorblame fit` and the processes of one probe talk."""

import contextlib
import fcntl
import os
import pickle
from collections.abc import Iterator

TYPE_CHECKING = False  # spares each process of the script the imports
if TYPE_CHECKING:
    from tensorblame.model.probe import Order, ProcessRecord

VARIABLE = "TENSORBLAME_PROBE"  # session/startup/sitecustomize.py and src/guard have it too


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def _write(self, name: str, content: bytes) -> None:
        with open(self.file(f"{name}.part"), "wb") as file:
            file.write(content)
        os.replace(file.name, self.file(name))

    def _read(self, name: str) -> bytes:
        with open(self.file(name), "rb") as file:
            return file.read()

    def _strings_in(self, name: str) -> list[str]:
        """The guard ends each with a zero."""
        with contextlib.suppress(FileNotFoundError):
            return os.fsdecode(self._read(name)).split("\0")[:-1]
        return []

    def _processes_with(self, suffix: str) -> list[int]:
        names = (name.partition(".") for name in os.listdir(self.path))
        return sorted(int(pid) for pid, _, rest in names if rest == suffix and pid.isdigit())

    # For `fit`

    @contextlib.contextmanager
    def opened_with(self, order: "Order") -> Iterator[None]:
        """The probe's processes end themselves once this block, or this process, has ended."""
        self._write("order", pickle.dumps(order))
        os.mkdir(self.file("files"))  # these two are for the guard
        os.symlink(os.getcwd(), self.file("start"))
        with open(self.file("order"), "rb+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def ask_to_stop(self) -> None:
        self._write("stop", b"")

    def steps_by_process(self) -> dict[int, int]:
        """Of those that have run a model."""
        return {pid: int(self._read(f"{pid}.steps")) for pid in self._processes_with("steps")}

    def processes_with_record(self) -> list[int]:
        return self._processes_with("record")

    def record_of(self, pid: int) -> "ProcessRecord":
        record: ProcessRecord = pickle.loads(self._read(f"{pid}.record"))
        return record

    def faults(self) -> list[str]:
        return [self._read(f"{pid}.fault").decode() for pid in self._processes_with("fault")]

    def file_at_stake(self) -> str | None:
        """The first file of the user's that the guard has stopped a process from destroying."""
        return next(iter(self._strings_in("at-stake")), None)

    def journal(self) -> list[tuple[str, str, str]]:
        """Each entry's verb, path and detail."""
        strings = self._strings_in("journal")
        return list(zip(strings[::3], strings[1::3], strings[2::3], strict=False))

    # For the probe

    def order(self) -> "Order":
        order: Order = pickle.loads(self._read("order"))
        return order

    def is_abandoned(self) -> bool:
        try:
            with open(self.file("order"), "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def is_asked_to_stop(self) -> bool:
        return os.path.exists(self.file("stop"))

    def note_steps(self, count: int) -> None:
        self._write(f"{os.getpid()}.steps", b"%d" % count)

    def leave_record(self, record: "ProcessRecord") -> None:
        self._write(f"{os.getpid()}.record", pickle.dumps(record))

    def leave_fault(self, description: str) -> None:
        self._write(f"{os.getpid()}.fault", description.encode())
