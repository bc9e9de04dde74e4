from collections.abc import Callable
from types import GetSetDescriptorType
from typing import TypeAlias

from typing_extensions import Buffer

# Recording. All but the first four do nothing while no recording runs.

def set_origins(rules: list[tuple[bytes, int]], /) -> None:
    """Set (path prefix, origin) rules; the first match wins."""

def hook_torch(run_backward: object, /) -> str | None:
    """Hook the loaded PyTorch for good. Returns what could not be hooked, if anything."""

def start(fd: int, cap: int, /) -> None:
    """Record into an empty file of at most `cap` bytes, or of any size if that is 0."""

def malloc_usage() -> tuple[int, int] | None:
    """Bytes in use and free in glibc's heap."""

def stop() -> int:
    """Returns the errno with which recording gave up early, or 0."""

def start_cupti(cuda_major: int, /) -> str | None:
    """Returns why CUPTI cannot be used, if it cannot."""

def adopt(device: int, address: int, size: int, /) -> None:
    """List a block made before recording began. The CPU is device -1."""

def mark_step() -> None: ...
def optimizer_step(optimizer: object, /) -> None: ...
def note(key: str, content: bytes, /) -> None: ...
def on_pause(callback: Callable[[bool], object], /) -> None:
    """Set what a pause calls. Its argument tells whether the paused thread is in autocast."""

def watch(tick: int, tensor_bytes: int, host_bytes: int, /) -> None:
    """Pause at each step from `tick` on at which either total is reached."""

def progress() -> tuple[bool, int, int, int, int, int, int]:
    """Recording or not, ticks, steps, step kind, nanoseconds, tensor bytes, host bytes."""

def live_bytes(device: int, /) -> int | None:
    """Of the tensors on a CUDA device, or with -1 on the CPU."""

def find_block(address: int, /) -> tuple[int, int] | None:
    """The size and site of the recorded tensor block at the address."""

def files_since(first_frame: int, /) -> tuple[list[str], int]:
    """The files of the frames interned from that id on, and the next id."""

# Decoding

def decode(
    slot: Buffer, commit: int, /
) -> tuple[
    int,  # 0 whole, 1 in part, 2 bad checksum
    list[str],
    list[tuple[int, int, int, int]],  # frames: caller, file, function, line
    # sites: stack, space, kernel, live bytes, live blocks, calls, total bytes, bytes at the peak
    list[tuple[int, int, int, int, int, int, int, int]],
    list[int],  # peak bytes by space
    # samples: step, nanoseconds, host bytes, kind, loop, tensor bytes ever, end of its changes
    list[tuple[int, int, int, int, int, int, int]],
    list[tuple[int, int, int]],  # changes: site, live bytes, live blocks
    list[tuple[int, bytes]],  # notes: key, content
    tuple[int, int, int],  # refusals: count, last site, last size
]: ...

# Scanning

# kind, folded text, type, object, file of a root
RawHop: TypeAlias = tuple[int, str, type | None, object, str | None]
# parent, hop, shared texts, cycle, members, items, bytes in view, host bytes, array bytes,
# autograd nodes, parameter bytes, gradient bytes
RawGroup: TypeAlias = tuple[
    int, RawHop, list[str], list[RawHop] | None, int, int, int, int, int, int, int, int
]

def call_paused(callback: Callable[[bool], object], /) -> bool:
    """Call it on a fresh thread while the program is held. False if that was not safe."""

def find_instances(types: tuple[type, ...], frozen: bool, /) -> list[object]: ...
def walk_heap(
    tensors: list[object],
    nodes: list[object],
    detours: list[object],
    links: list[object],
    blocks: list[object],
    array_size: GetSetDescriptorType = ...,
    array_base: GetSetDescriptorType = ...,
    /,
) -> tuple[
    list[RawGroup],
    list[tuple[int, int, int, int]],  # shares: group, site, bytes, blocks
    list[tuple[int, int, list[list[RawHop]]]],  # cuts: group, bytes freed, other holders
]: ...
