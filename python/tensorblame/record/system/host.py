"""The host's memory, as the operating system and the C library see it."""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from tensorblame.units import MIB

_MEMBERSHIP, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MOST_WORKER_BYTES = 8192 * MIB  # the kernel takes about 10 ms a GiB to tell what is shared


class _CgroupFiles(NamedTuple):
    mount: str
    limit: str
    usage: str
    events: str
    page_cache: tuple[str, ...]  # lines of memory.stat; shared memory is not among them


_CGROUP_FILES = {
    "": _CgroupFiles(
        "", "memory.max", "memory.current", "memory.events", ("active_file", "inactive_file")
    ),
    "memory": _CgroupFiles(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "memory.oom_control",
        ("total_active_file", "total_inactive_file"),
    ),
}


def _own_cgroups(membership: Path, hierarchy: Path) -> Iterator[tuple[Path, _CgroupFiles]]:
    """This process's, and then those above it."""
    with contextlib.suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in _CGROUP_FILES.keys() & controllers.split(","):
                files, own = _CGROUP_FILES[controller], Path(group.lstrip("/"))
                yield from ((hierarchy / files.mount / part, files) for part in (own, *own.parents))


def _limited_cgroups(membership: Path, hierarchy: Path) -> Iterator[tuple[int, Path, _CgroupFiles]]:
    """Each with its limit. A job's limit is often set on a group above its own."""
    for folder, files in _own_cgroups(membership, hierarchy):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            yield int((folder / files.limit).read_text()), folder, files


def memory_limit(membership: Path = _MEMBERSHIP, hierarchy: Path = _HIERARCHY) -> int:
    limits = (limit for limit, _, _ in _limited_cgroups(membership, hierarchy))
    return min([psutil.virtual_memory().total, *limits])


def available_bytes(membership: Path = _MEMBERSHIP, hierarchy: Path = _HIERARCHY) -> int:
    """What the machine and the job's cgroups can all still give. Other ranks, workers and shared
    memory count against that, and files that are merely cached do not."""
    available = psutil.virtual_memory().available
    for limit, folder, files in _limited_cgroups(membership, hierarchy):
        used = resident_bytes()
        with contextlib.suppress(OSError, ValueError):
            lines = map(str.split, (folder / "memory.stat").read_text().splitlines())
            cached = sum(int(amount) for name, amount in lines if name in files.page_cache)
            used = int((folder / files.usage).read_text()) - cached
        available = min(available, limit - used)
    return max(available, 0)


def kills_for_memory(membership: Path = _MEMBERSHIP, hierarchy: Path = _HIERARCHY) -> int:
    """How many processes the kernel has killed in this cgroup, or else on this machine."""
    own = (folder / files.events for folder, files in _own_cgroups(membership, hierarchy))
    for path in (*own, Path("/proc/vmstat")):
        with contextlib.suppress(OSError, ValueError, KeyError):
            return int(dict(map(str.split, path.read_text().splitlines()))["oom_kill"])
    return 0


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def limited_address_space() -> tuple[int, int] | None:
    """The bytes in use and allowed, if there is a limit. Some schedulers enforce theirs so."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else (psutil.Process().memory_info().vms, limit)


def _is_another_rank(child: psutil.Process) -> bool:
    """Lightning starts the other ranks as children of the first. Their workers inherit the rank."""
    return child.environ().get("LOCAL_RANK") not in (None, os.environ.get("LOCAL_RANK"))


class Workers(NamedTuple):
    private_bytes: dict[str, int]  # by process id
    has_forks: bool  # of this process
    left_out: int  # a count


def read_workers() -> Workers:
    """What each process below this one does not share. Of many large ones, the oldest are read.
    Under a fork server, Python 3.14's default, workers are grandchildren."""
    usage, has_forks, left_out, own = {}, False, 0, psutil.Process()
    unread_bytes = _MOST_WORKER_BYTES
    with contextlib.suppress(psutil.Error, OSError):
        for child in sorted(own.children(recursive=True), key=lambda child: child.pid):
            with contextlib.suppress(psutil.Error, OSError):
                if _is_another_rank(child):
                    continue
                if unread_bytes <= 0:
                    left_out += 1
                    continue
                memory = child.memory_full_info()
                usage[str(child.pid)], unread_bytes = memory.uss, unread_bytes - memory.rss
                has_forks |= child.cmdline() == own.cmdline()
    return Workers(usage, has_forks, left_out)
