"""A recorded run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal

from tensorblame.model.block_map import Segment
from tensorblame.model.blocks import BlockTable
from tensorblame.model.frame_roles import FrameRole, roles_of
from tensorblame.model.limits import Limit
from tensorblame.model.origin import is_users
from tensorblame.model.run_info import RunInfo
from tensorblame.model.scan import Scan
from tensorblame.model.shapes import Lot, Shape
from tensorblame.model.sources import Sources

Ending = Literal["finished", "error", "killed", "running", "unknown"]


@dataclass(frozen=True)
class Capabilities:
    """What the source of a trace can tell at all, whatever this one run shows."""

    holders: bool  # it can scan the heap
    host: bool  # CPU tensors and the host's memory
    whole_device: bool  # its size, its other users, and a cap on this process
    segments: bool  # the allocator's, at every moment and without the driver's help
    whole_run: bool  # every step, and not just the latest
    ending: bool  # whether the program finished


OF_RECORDING = Capabilities(
    holders=True, host=True, whole_device=True, segments=False, whole_run=True, ending=True
)
OF_SNAPSHOT = Capabilities(
    holders=False, host=False, whole_device=False, segments=True, whole_run=False, ending=False
)


class Pool(IntEnum):
    CPU_TENSORS = 0
    CUDA_TENSORS = 1
    DRIVER = 2
    DRIVER_HANDLES = 3
    PINNED = 4
    KERNELS = 5
    SEGMENTS = 6


class StepKind(IntEnum):
    LOOP = 0
    OPTIMIZER = 1
    MARK = 2


@dataclass(frozen=True, eq=False)
class Frame:
    """A frame with no function is a marker, such as `<before recording>`."""

    file: str
    function: str
    line: int
    caller: "Frame | None"
    stack_roles: frozenset[FrameRole] = field(init=False, repr=False)  # its own and its callers'

    def __post_init__(self) -> None:
        own, outer = self.roles, self.caller.stack_roles if self.caller else frozenset()
        object.__setattr__(self, "stack_roles", outer if own <= outer else outer | own)

    @property
    def roles(self) -> frozenset[FrameRole]:
        return roles_of(self.file, self.function)

    def outwards(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


@dataclass(frozen=True)
class Space:
    pool: Pool
    device: str

    @property
    def holds_tensors(self) -> bool:
        return self.pool <= Pool.CUDA_TENSORS


def tensor_space(device: str) -> Space:
    return Space(Pool.CPU_TENSORS if device == "cpu" else Pool.CUDA_TENSORS, device)


@dataclass(frozen=True)
class Site:
    """One stack in one space, under one module."""

    stack: Frame | None
    space: Space
    module: str  # its path, or "" if there is none or it is not known
    kernel: str  # mangled
    stream: int | None  # set where kernels ran; their launches are counted at a site without one
    live_bytes: int
    live_blocks: int
    calls: int
    total: int  # bytes ever allocated, or for kernels nanoseconds on the GPU
    bytes_at_peak: int
    freed_by_backward: int  # of the bytes at the peak
    bytes_at_refusal: int
    forward: Frame | None = None  # in a backward pass, the stack of the operation that it undoes

    @property
    def is_before_recording(self) -> bool:
        """The name is from src/recorder/recorder.c."""
        return self.stack is not None and self.stack.file == "<before recording>"

    @property
    def gpu_time_ns(self) -> int:
        return self.total if self.space.pool is Pool.KERNELS else 0

    @property
    def roles(self) -> frozenset[FrameRole]:
        """Those of any frame on its stack."""
        return self.stack.stack_roles if self.stack else frozenset()

    def frames(self) -> Iterator[Frame]:
        """Innermost first."""
        return self.stack.outwards() if self.stack else iter(())


@dataclass(frozen=True)
class Sample:
    """The state at the end of a step."""

    step: int
    time_ns: int
    host_bytes: int
    kind: StepKind
    loop: Frame | None
    tensor_bytes_ever: int
    changes: list[tuple[int, int, int]]  # site, live bytes, live blocks
    # By device, the most tensor bytes since the sample before, so also in any merged steps.
    # Empty for what format 1 has only in its checkpoint.
    peaks: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Peak:
    bytes: int
    segments: int  # these two are the driver's memory on the device at that moment
    outside: int


@dataclass(frozen=True)
class Refusal:
    """The latest request that an allocator turned down."""

    site: int
    count: int
    size: int
    reserved: int
    time_ns: int
    shape: Shape | None = None


@dataclass(frozen=True)
class Trace:
    info: RunInfo
    ended: Ending
    sites: list[Site]
    peaks: dict[Space, Peak]
    samples: list[Sample]
    scans: list[Scan]  # oldest first
    refusals: dict[str, Refusal]  # by device
    sources: Sources
    damage: list[Limit]
    knows: Capabilities = OF_RECORDING
    # Whether the file has every event of the step in which `peak_space` peaked.
    has_peak_step: bool = False
    # Of the stretch that the reader was asked for. None if there was none, or it cannot be given.
    blocks: dict[Space, BlockTable] | None = None
    # By device, with the blocks of a snapshot. A trace has its segments among its blocks.
    maps_at_peak: dict[str, list[Segment]] = field(default_factory=dict)
    file: str | None = field(default=None, compare=False)  # absolute, to read blocks from later
    # By site, the blocks that were live at their device's peak or refusal, as far as is known.
    lots: dict[int, list[Lot]] = field(default_factory=dict)
    # By file, its statements as model/outline.py packs them. Released traces have none.
    outlines: dict[str, bytes] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        """A loop's last pass ends with no jump back, so no sample stands for it."""
        if not self.samples:
            return 0
        return self.samples[-1].step + (self.samples[-1].kind is StepKind.LOOP)

    @property
    def ended_normally(self) -> bool:
        """Whether nothing shows that the run was cut short."""
        return self.ended == "finished" or (self.ended == "unknown" and not self.knows.ending)

    def goes_on_after(self, refusal: Refusal) -> bool:
        return bool(self.samples) and self.samples[-1].time_ns > refusal.time_ns

    def peak_bytes(self, space: Space) -> int:
        return self.peaks[space].bytes if space in self.peaks else 0

    @property
    def peak_space(self) -> Space | None:
        """Where the run's peak is: the fullest GPU, or the CPU if no GPU held a tensor."""
        spaces = (space for space in self.peaks if space.holds_tensors and self.peak_bytes(space))
        return max(spaces, key=lambda space: (space.pool, self.peak_bytes(space)), default=None)

    @cached_property
    def _users_files(self) -> dict[str, bool]:
        return {}

    def is_users(self, file: str) -> bool:
        if file not in self._users_files:
            self._users_files[file] = is_users(file, self.info.origins)
        return self._users_files[file]
