"""Loads the library that keeps a probe from changing the user's files. Its source is src/guard."""

import ctypes
import os
import re
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES

from tensorblame.record.probe.folder import Folder

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
LIBRARY = os.path.join(_PACKAGE, f"_guard{EXTENSION_SUFFIXES[0]}")


def preload(folder: Folder, earlier: str) -> str:
    """The value of LD_PRELOAD for a probe. The guard is last, so it sees what the others do."""
    library = LIBRARY
    if re.search("[ :]", library):  # at which the loader splits
        os.symlink(LIBRARY, library := folder.file("guard.so"))
    return f"{earlier}:{library}" if earlier else library


class Guard:
    """Keep it for good. `before_stop` runs on a thread that is about to destroy a file."""

    def __init__(self, before_stop: Callable[[], None]) -> None:
        self._before_stop = ctypes.CFUNCTYPE(None)(before_stop)

    def join(self) -> bool:
        """Whether this process is guarded. A fork must call it again."""
        if join := getattr(ctypes.CDLL(None), "tensorblame_join_guard", None):
            join.restype = ctypes.c_bool
            return bool(join(self._before_stop))
        return False
