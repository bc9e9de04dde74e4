"""The notes that the Python side keeps in a trace: compressed JSON under a key."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Literal

from tensorblame.model.block_map import Segment, bounded, bytes_by_site
from tensorblame.model.host_windows import HostWindow
from tensorblame.model.limits import Limit
from tensorblame.model.needs import Needs
from tensorblame.model.shapes import ModelCall
from tensorblame.units import MIB

RUN_KEY = "run"
SCAN_PREFIX = "scan/"

# "worker" is a DataLoader's, and "child" any other fork or child of multiprocessing that is no
# rank. A trace that does not say, such as one of format 1, has "unknown".
ProcessRole = Literal["main", "rank", "worker", "child", "unknown"]

_PAGE = 20 * MIB  # the unit in which expandable segments map large blocks


@dataclass
class DeviceUsage:
    """One CUDA device at one moment, in bytes. None stands for what could not be read."""

    total: int
    allocated: int = 0
    reserved: int = 0
    refusals: int = 0  # a count
    pending: int = 0  # freed, but still in use by another stream
    private_pools: int = 0  # free, but kept for CUDA graphs and the like
    largest_free_block: int = 0
    free_in_whole_pages: int = 0  # what expandable segments could give back
    expandable: bool = False
    cap: int | None = None  # from set_per_process_memory_fraction
    knows_cap: bool = True  # an older PyTorch does not tell
    outside: int | None = None  # taken from the driver by this process, but not by the allocator
    driver_pools: int | None = None  # stream-ordered, whoever uses them
    used: int | None = None  # by all processes
    free: int | None = None
    other_processes: dict[str, int] | None = None  # by process id; a container hides some
    segments: list[Segment] = field(default_factory=list)  # in RunInfo.usage, of the fullest scan
    own: int | None = None  # the part of `used` that is this process's
    knows_blocks: bool = True  # if not, the three figures after `pending` are unknown
    # Site and bytes, where thinning `segments` has merged live blocks of several sites.
    merged_sites: list[tuple[int, int]] = field(default_factory=list)

    @property
    def used_by_others(self) -> int | None:
        """By all other processes, listed or not, where the driver tells our own share."""
        if self.used is not None and self.own is not None:
            return max(self.used - self.own, 0)
        return None if self.other_processes is None else sum(self.other_processes.values())

    def add_segment(self, segment: Segment) -> None:
        """The segment must be as it is in memory, with no blocks merged."""
        self.segments.append(segment)
        start = 0
        for block in segment.blocks:
            if block.state == "pending":
                self.pending += block.size
            elif block.state == "free" and segment.is_private:
                self.private_pools += block.size
            elif block.state == "free":
                self.largest_free_block = max(self.largest_free_block, block.size)
                pages = (start + block.size) // _PAGE + -start // _PAGE
                self.free_in_whole_pages += max(pages, 0) * _PAGE
            start += block.size

    def thin_map(self) -> None:
        """Make the map short enough for a note."""
        before = bytes_by_site(self.segments)
        self.segments = bounded(self.segments)
        self.merged_sites = list((before - bytes_by_site(self.segments)).items())


@dataclass
class UnregisteredTensors:
    """Tensors that a module keeps in a plain container, where PyTorch does not look."""

    module: str
    attribute: str
    container: str
    holds: Literal["modules", "parameters", "tensors"]
    registered_elsewhere: bool
    untrained: bool  # some require grad, and no optimizer has them
    replicated: bool  # by DataParallel
    left_behind: bool  # on the CPU, while the registered parameters are on a GPU
    device: str
    shares: list[tuple[int, int]]  # site, bytes

    @property
    def name(self) -> str:
        return f"{self.module}.{self.attribute}"

    @property
    def replacement(self) -> str:
        if self.holds == "tensors":
            return "register_buffer() for each"
        shape = "Dict" if "dict" in self.container.lower() else "List"
        return f"nn.{'Module' if self.holds == 'modules' else 'Parameter'}{shape}"


@dataclass
class Failure:
    """An out-of-memory error that the program did not catch."""

    message: str
    driver_problems: list[str] = field(default_factory=list)
    host_available: int | None = None
    address_space: tuple[int, int] | None = None  # in use and allowed, under `ulimit -v`
    refused_on: str | None = None  # the device whose latest refusal it is about, if known
    is_kill: bool = False  # there was no error: the kernel ended the process


@dataclass
class RunInfo:
    program: str = ""
    python: str = ""
    torch: str = ""  # empty until the hooks are in
    pid: int | None = None
    parent: int | None = None  # its process id when the recording started
    role: ProcessRole = "unknown"
    rank: int | None = None  # these two are set in a distributed job
    world_size: int | None = None
    job: str = ""  # the same in all of its ranks
    children: str = ""  # the name of the folder beside the trace that has its children's
    followed: list[int] = field(default_factory=list)  # the ids of those that have had a trace
    has_family: bool = False  # its children record too, except those that were there already
    earlier_children: list[int] = field(default_factory=list)
    awaits_growth: bool = False  # a child that takes no scan, as its memory has not kept growing
    rise_before_scans: int = 0  # of its heap besides tensors, if that is what brought them
    is_program: bool = False  # a child that is no fork, and not one of multiprocessing's
    started: float | None = None  # in seconds since 1970
    origins: list[tuple[str, int]] = field(default_factory=list)
    fingerprints: dict[str, int] = field(default_factory=dict)  # CRC-32 of each source file
    capacities: dict[str, int] = field(default_factory=dict)  # bytes by device
    modules: dict[str, str] = field(default_factory=dict)  # paths by module number
    unregistered: list[UnregisteredTensors] = field(default_factory=list)
    gradient_buckets: dict[str, int] = field(default_factory=dict)  # DDP's, in bytes by device
    records_kernels: bool = False
    timed_launches: dict[str, int] | None = None  # by device, at the last scan; None if all are
    usage: dict[str, DeviceUsage] = field(default_factory=dict)  # at the last scan
    usage_at_refusal: dict[str, DeviceUsage] = field(default_factory=dict)
    call_at_refusal: ModelCall | None = None
    needs: Needs | None = None  # at the latest refusal
    host_windows: list[HostWindow] = field(default_factory=list)
    # The most that checks found in use on the host's heap above the last scan; None if unknown
    heap_rise: int | None = None
    limits: list[Limit] = field(default_factory=list)
    had_fault: bool = False  # of ours, which a limit names
    misses_driver_events: bool = False
    error: str | None = None  # the type of the exception that ended the run
    failure: Failure | None = None
    is_attached: bool = False  # to a job that ran before and after the recording
    is_redacted: bool = False  # keys and messages were, before they were written


def pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value, default=vars, separators=(",", ":")).encode(), 1)
