"""Whether a process can be attached to, as far as that shows from outside."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from tensorblame.errors import TensorblameError
from tensorblame.formats.opening import beginning_of
from tensorblame.formats.tbt.header import MAGIC

_PYTHON = re.compile(r"(?:lib)?python(\d\.\d+)?")
_MOST_CHILDREN = 8
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class Mapping(NamedTuple):
    start: int
    end: int
    file: tuple[str, str]  # its device and inode
    name: str


def mappings_of(pid: int) -> list[Mapping]:
    """Those of files, by address."""
    found = []
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n"):
        if len(fields := line.split(maxsplit=5)) == 6 and fields[5].startswith("/"):
            start, end = (int(address, 16) for address in fields[0].split("-"))
            found.append(Mapping(start, end, (fields[3], fields[4]), os.path.basename(fields[5])))
    return found


def _has_torch(pid: int) -> bool:
    return any(mapping.name.startswith("libtorch_python") for mapping in mappings_of(pid))


def _trace_of(process: psutil.Process) -> str | None:
    written = (file.path for file in process.open_files() if file.mode == "r+")
    return next((path for path in written if beginning_of(path, len(MAGIC)) == MAGIC), None)


def _way_to(process: psutil.Process) -> str:
    if trace := _trace_of(process):
        return f"tensorblame watch {shlex.quote(trace)}"
    return f"tensorblame attach {process.pid}"


class Target:
    """Making one raises TensorblameError, with the remedy, unless it can be attached to."""

    def __init__(self, pid: int) -> None:
        self.pid, self.uid = pid, os.geteuid()
        try:
            self._process = psutil.Process(pid)
            self.uid, self.gid = self._process.uids().effective, self._process.gids().effective
            self._check_state()
            self.mappings = mappings_of(pid)
            self._check_program()
            self._check_rights()
        except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError, OverflowError):
            raise TensorblameError(f"there is no process {pid}") from None
        except (psutil.AccessDenied, PermissionError):
            raise self.refusal(self._missing_rights()) from None

    def refusal(self, reason: str) -> TensorblameError:
        return TensorblameError(f"cannot attach to {self.pid}: {reason}")

    @property
    def is_alive(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def address_of(self, own_address: int) -> tuple[int, int]:
        """Where the target has the file that has this address here, and that address in it."""
        own = mappings_of(os.getpid())
        file = [mapping for mapping in own if mapping.start <= own_address][-1].file
        bases = [
            next((mapping.start for mapping in mappings if mapping.file == file), None)
            for mappings in (own, self.mappings)
        ]
        if bases[0] is None or bases[1] is None:
            raise self.refusal(self._other_python())
        return bases[1], own_address - bases[0] + bases[1]

    def children_hint(self) -> str:
        """A sentence on the processes below it that use PyTorch, or an empty string."""
        ways = []
        for child in self._children():
            with contextlib.suppress(psutil.Error, OSError):
                ways.append(_way_to(child))
        more = f"; and {len(ways) - _MOST_CHILDREN} more" if ways[_MOST_CHILDREN:] else ""
        listed = "; ".join(ways[:_MOST_CHILDREN])
        return f" For its children that use PyTorch: {listed}{more}" if ways else ""

    def _children(self) -> list[psutil.Process]:
        """The nearest, and so ranks but not their workers."""
        found: list[psutil.Process] = []
        parents = [self._process]
        for parent in parents:
            with contextlib.suppress(psutil.Error):
                for child in parent.children():
                    with contextlib.suppress(OSError):
                        (found if _has_torch(child.pid) else parents).append(child)
        return found

    def _check_state(self) -> None:
        lines = Path(f"/proc/{self.pid}/status").read_text(errors="replace").split("\n")
        status = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if self.pid == os.getpid():
            raise self.refusal("that is this command itself")
        if status["Tgid"] != str(self.pid):
            raise self.refusal(f"it is a thread of the process {status['Tgid']}")
        if not self.is_alive:
            raise self.refusal("it has ended")
        if status["TracerPid"] != "0":
            raise self.refusal(f"a debugger, process {status['TracerPid']}, is attached to it")
        if self._process.status() == psutil.STATUS_STOPPED:
            raise self.refusal(f"it is stopped. Let it go on with `kill -CONT {self.pid}`.")

    def _check_rights(self) -> None:
        """Opening its memory takes the same rights as a debugger needs."""
        open(f"/proc/{self.pid}/mem", "rb").close()

    def _missing_rights(self) -> str:
        as_root = f"`sudo {shlex.quote(sys.executable)} -m tensorblame attach {self.pid}`"
        scope = Path(_YAMA).read_text().strip() if os.path.exists(_YAMA) else "0"
        if scope == "3":
            return "kernel.yama.ptrace_scope is 3, which forbids all attaching until a reboot"
        if os.geteuid() == 0:
            return (
                "root lacks the capability SYS_PTRACE here. Start the container with "
                "`--cap-add SYS_PTRACE`, or enter it with `docker exec --privileged`."
            )
        if self.uid != os.geteuid():
            return f"it belongs to user {self.uid}. Attach as that user, or run {as_root}."
        if scope != "0":
            return (
                f"kernel.yama.ptrace_scope is {scope}, so only root may attach. Run {as_root}, or "
                "`sudo sysctl kernel.yama.ptrace_scope=0`."
            )
        return f"this user may not debug it. Run {as_root}."

    def _check_program(self) -> None:
        if not any(_PYTHON.match(mapping.name) for mapping in self.mappings):
            raise self.refusal(f"it is {self._process.name()}, not Python.{self.children_hint()}")
        if trace := _trace_of(self._process):
            raise self.refusal(
                f"it is recording already. Read its trace: tensorblame watch {shlex.quote(trace)}"
            )
        if not _has_torch(self.pid):
            raise self.refusal(f"it has not imported torch.{self.children_hint()}")
        if self._is_torchrun():
            raise self.refusal(f"it only launches the job.{self.children_hint()}")
        self.address_of(id(None))

    def _is_torchrun(self) -> bool:
        """Other launchers that import torch show only once they have been recorded."""

        def is_launched(process: psutil.Process) -> bool:
            with contextlib.suppress(psutil.Error):
                return "TORCHELASTIC_RUN_ID" in process.environ()
            return False

        return not is_launched(self._process) and any(map(is_launched, self._children()))

    def _other_python(self) -> str:
        """A virtual environment shows only in the command line."""
        name, *_ = self._process.cmdline() or [""]
        name = os.path.join(self._process.cwd(), name) if os.sep in name else name
        found = shutil.which(name, path=self._process.environ().get("PATH", ""))
        is_python = found and _PYTHON.match(os.path.basename(found))
        python = shlex.quote(found if found and is_python else self._process.exe())
        return (
            f"it runs another Python than {sys.executable}, or one that has been replaced since. "
            f"Install tensorblame for that one, and run: {python} -m tensorblame attach {self.pid}"
        )
