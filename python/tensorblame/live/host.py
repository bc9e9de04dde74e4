"""The host's memory, as the operating system and the C library see it."""

import contextlib
import os
import resource
from pathlib import Path

import psutil

_CGROUP_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def _cgroup_limits(membership: Path, hierarchy: Path) -> list[int]:
    """A job's limit is often set on a group above its own."""
    limits = []
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in _CGROUP_LIMIT_FILES.keys() & controllers.split(","):
            mount, name = _CGROUP_LIMIT_FILES[controller]
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int((hierarchy / mount / folder / name).read_text()))
    return limits


def memory_limit(
    membership: Path = Path("/proc/self/cgroup"), hierarchy: Path = Path("/sys/fs/cgroup")
) -> int:
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):
        limits += _cgroup_limits(membership, hierarchy)
    return int(min(limits))


def available_bytes() -> int:
    return int(psutil.virtual_memory().available)


def limited_address_space() -> tuple[int, int] | None:
    """The bytes in use and allowed, if there is a limit. Some schedulers enforce theirs so."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else (psutil.Process().memory_info().vms, limit)


def _is_another_rank(child: psutil.Process) -> bool:
    """Lightning starts the other ranks as children of the first. Their workers inherit the rank."""
    return child.environ().get("LOCAL_RANK") not in (None, os.environ.get("LOCAL_RANK"))


def read_workers() -> tuple[dict[str, int], bool]:
    """What each process below this one does not share, by process id, and whether any is a fork
    of this one. Under a fork server, Python 3.14's default, workers are grandchildren."""
    usage, has_forks, own = {}, False, psutil.Process()
    with contextlib.suppress(psutil.Error, OSError):
        for child in own.children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                if not _is_another_rank(child):
                    usage[str(child.pid)] = child.memory_full_info().uss
                    has_forks |= child.cmdline() == own.cmdline()
    return usage, has_forks
