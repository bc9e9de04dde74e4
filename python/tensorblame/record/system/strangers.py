"""Finds the processes below this one that use PyTorch and are not recorded."""

import contextlib
import glob
import os
from collections.abc import Iterator

from tensorblame.model.family import Entry

_TORCH, _CORE = b"/libc10.so", b"/tensorblame/_core."
_HELPER_OF_TORCH = b"torch_shm_manager"


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def descendants(pid: int) -> Iterator[tuple[int, int]]:
    """Each with its parent. Unlike psutil, it reads nothing of the machine's other processes."""
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, _read(path).split()):
                yield child, pid
                yield from descendants(child)


def _name(words: list[bytes]) -> str:
    """Of the program and its script. Other arguments may be secret."""
    scripts = (word for word in words[1:] if word.endswith(b".py") and b"=" not in word)
    shown = [words[0].partition(b" ")[0], next(scripts, b"")]
    return " ".join(os.fsdecode(os.path.basename(word)) for word in shown if word)


class Lookout:
    """Processes that are there already are not its concern."""

    def __init__(self) -> None:
        self.earlier = {pid for pid, _ in descendants(os.getpid())}
        self._known: set[tuple[int, bytes]] = set()  # with their commands, which exec changes

    def look(self) -> Iterator[Entry]:
        """Gives each one once."""
        known, self._known = self._known, set()
        for pid, parent in descendants(os.getpid()):
            if pid in self.earlier or parent in self.earlier:
                continue
            with contextlib.suppress(OSError):
                command = _read(f"/proc/{pid}/cmdline")
                if (pid, command) not in known:
                    libraries = _read(f"/proc/{pid}/maps")
                    if _TORCH not in libraries:
                        continue
                    words = command.split(b"\0")
                    if _CORE not in libraries and not words[0].endswith(_HELPER_OF_TORCH):
                        yield Entry(pid=pid, parent=parent, unrecorded=_name(words))
                self._known.add((pid, command))
