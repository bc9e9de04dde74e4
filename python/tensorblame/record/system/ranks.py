"""Which rank of a distributed job this process is. It never talks to another rank."""

import contextlib
import hashlib
import itertools
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tensorblame.model.run_info import ProcessRole

# A process that has the same values as its parent was not given them by a launcher.
_IDENTITY = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "SLURM_PROCID")
_UNREADABLE = (psutil.Error, OSError, RuntimeError)  # /proc may be partly hidden


@dataclass(frozen=True)
class Place:
    """Where a process stands in a distributed job."""

    label: str = ""  # for file names; empty in a process that is not a rank
    rank: int | None = None
    world_size: int | None = None
    is_final: bool = False  # otherwise a process group that comes later knows better


def _place(rank: int | None, world_size: int | None, *, is_final: bool) -> Place | None:
    if not (isinstance(rank, int) and isinstance(world_size, int) and rank < world_size > 1):
        return None
    return Place(f"rank{rank}", rank, world_size, is_final)


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


def _is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _is_multiprocessing_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def _place_in_slurm() -> Place | None:
    """Only a task of a step has one: not an sbatch script, nor an interactive shell."""
    if "SLURM_PTY_PORT" in os.environ:
        return None
    return _place(_number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS"), is_final=False)


def _place_in_lightning() -> Place | None:
    """It starts the other ranks of each node itself, and does not tell them how many there are."""
    node, local, world_size = map(_number, ("NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"))
    if node and (world_size or 0) > 1:
        return Place(f"node{node}-{local or 0}")
    return _place(local, world_size, is_final=False)


def _place_in_environment() -> Place | None:
    place = _place(_number("RANK"), _number("WORLD_SIZE"), is_final=_is_under_torchrun())
    if _is_multiprocessing_child():  # these may be what its parent has put into os.environ
        return place if _is_under_torchrun() else None
    return place or _place_in_slurm() or _place_in_lightning()


def place_in_process_group() -> Place | None:
    distributed = sys.modules.get("torch.distributed")
    is_initialized = getattr(distributed, "is_initialized", None)  # not in every build
    if distributed is None or is_initialized is None or not is_initialized():
        return None
    return _place(distributed.get_rank(), distributed.get_world_size(), is_final=True)


def _shares_identity(process: psutil.Process) -> bool:
    with contextlib.suppress(*_UNREADABLE):
        environment = process.environ()
        return all(environment.get(name) == os.environ.get(name) for name in _IDENTITY)
    return False


def _parent_rank() -> psutil.Process | None:
    """The ancestor that the variables were meant for. A wrapper script has not loaded torch."""
    with contextlib.suppress(*_UNREADABLE):
        for process in itertools.takewhile(_shares_identity, psutil.Process().parents()):
            if b"/libc10.so" in Path(f"/proc/{process.pid}/maps").read_bytes():
                return process
    return None


def _is_fork_of(process: psutil.Process) -> bool:
    with contextlib.suppress(*_UNREADABLE):
        return process.cmdline() == psutil.Process().cmdline()
    return False


def _is_loader_worker() -> bool:
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return get_worker_info is not None and get_worker_info() is not None


def is_being_spawned() -> bool:
    """Whether it still imports its parent's script, and has not been told what to run."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(
        multiprocessing and getattr(multiprocessing.current_process(), "_inheriting", False)
    )


def may_become_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    target = multiprocessing and getattr(multiprocessing.current_process(), "_target", None)
    return is_being_spawned() or getattr(target, "__name__", "") == "_worker_loop"


def find_place() -> Place:
    """Return this process's place, which has no label unless it is a rank.

    Children inherit a rank's variables, and forks its process group, but they are no ranks.
    """
    if _was_forked_from_rank or _is_loader_worker():
        return Place(is_final=True)
    from_environment = _place_in_environment()
    if (from_environment or _is_under_torchrun()) and (parent := _parent_rank()):
        if _is_fork_of(parent):
            return Place(is_final=True)
        from_environment = None
    if from_environment and from_environment.is_final:
        return from_environment
    return place_in_process_group() or from_environment or Place()


def process_role(place: Place) -> ProcessRole:
    if place.label:
        return "rank"
    if _is_loader_worker():
        return "worker"
    # A place that is final and no rank's is that of a rank's fork.
    return "child" if _was_forked or place.is_final or _is_multiprocessing_child() else "main"


def may_have_siblings(place: Place) -> bool:
    """Whether other processes of the job may ask for the same file name."""
    return bool(place.label) or _is_multiprocessing_child()


def job_id() -> str:
    """The same in all ranks of a job. It is a digest, so a trace holds none of the environment."""
    if _is_under_torchrun():
        variables = ["TORCHELASTIC_RUN_ID", "MASTER_PORT"]
    else:
        variables = ["SLURM_JOB_ID", "SLURM_STEP_ID"] if _place_in_slurm() else ["MASTER_PORT"]
    values = repr([os.environ.get(variable) for variable in variables])
    return hashlib.sha256(values.encode()).hexdigest()[:12]


def launched_at() -> float | None:
    """When torchrun started. Its count of restarts is no guide: on some nodes it stays at 0."""
    if not _is_under_torchrun():
        return None
    with contextlib.suppress(*_UNREADABLE):
        for launcher in itertools.dropwhile(_shares_identity, psutil.Process().parents()):
            # psutil's boot time is cut to whole seconds, so it is taken out again.
            since_boot = launcher.create_time() - psutil.boot_time()
            return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot
    return None


def forget_fork() -> None:
    """For the fork that is the job itself, and no child of it."""
    global _was_forked, _was_forked_from_rank
    _was_forked = _was_forked_from_rank = False


def _note_fork() -> None:
    global _was_forked, _was_forked_from_rank
    _was_forked = True
    _was_forked_from_rank = place_in_process_group() is not None


_was_forked = _was_forked_from_rank = False
os.register_at_fork(after_in_child=_note_fork)
