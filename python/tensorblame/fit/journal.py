"""Undoes what a probe did to the user's folders, from the journal that src/guard keeps."""

import contextlib
import os
import stat

from tensorblame.record.probe.folder import Folder


def _remove(path: str) -> None:
    (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.remove)(path)


def _make_empty(path: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        os.mkdir(path)
    else:
        open(path, "x").close()


def undo(folder: Folder) -> None:
    """Call it once the probe's processes have ended. A folder stays if it holds anything else."""
    made: set[str] = set()
    removed: dict[str, list[int]] = {}
    for verb, path, detail in folder.journal():
        if verb == "made":
            made.add(path)
        elif verb == "moved":
            made |= {detail + one.removeprefix(path) for one in made if one.startswith(f"{path}/")}
        else:
            removed.setdefault(path, [*map(int, detail.split())])
    for path in sorted(made, reverse=True):
        with contextlib.suppress(OSError):
            _remove(path)
    restored = []
    for path in sorted(removed):
        with contextlib.suppress(OSError):
            _make_empty(path, removed[path][0])
            restored.append(path)
    for path in reversed(restored):
        mode, seconds, nanoseconds = removed[path]
        with contextlib.suppress(OSError):
            os.utime(path, ns=(seconds * 10**9 + nanoseconds,) * 2)
            os.chmod(path, stat.S_IMODE(mode))
