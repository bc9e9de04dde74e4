from collections.abc import Callable
from types import CodeType, GetSetDescriptorType
from typing import Any, TypeAlias

# Recording. All but the first seven do nothing while no recording runs.

def set_origins(rules: list[tuple[bytes, int]], /) -> None:
    """Set (path prefix, origin) rules; the first match wins."""

def set_landmarks(rows: list[tuple[str, str, str]], /) -> None:
    """Set the frames of PyTorch that the recorder follows: a role, part of a path, a function."""

def hook_torch(run_backward: object, grad: object, /) -> str | None:
    """Hook the loaded PyTorch for good. Returns what could not be hooked, if anything."""

def hook_shapes(tensor_type: type, probe: object, address: int, /) -> None:
    """Call it once. The probe is an int16 tensor of shape (0, 3, 5, 7), with its TensorImpl."""

def hook_graph_nodes(probe: object, sequence_number: int, /) -> None:
    """Call it once. The probe is a node that this thread made."""

def start(fd: int = -1, cap: int = 0, path: str = "", ranks: int = 1, /) -> bool:
    """Record, into an empty file if one is given, of at most `cap` bytes unless that is 0. The core
    keeps a descriptor of its own, and opens the absolute `path` again if the program closes that.
    `ranks` share the file system. Returns whether a thread keeps the file's time current."""

def open_trace(fd: int, cap: int, path: str, ranks: int, /) -> bool:
    """The same, for a recording that was started with no file."""

def malloc_usage() -> tuple[int, int] | None:
    """Bytes in use and free in glibc's heap."""

def start_host_sampling(duration_ns: int, /) -> None:
    """It also ends with the recording. Does nothing if the allocator cannot be hooked."""

def stop_host_sampling() -> None: ...
def read_host_samples() -> list[tuple[Any, int, int, float, int]] | None:
    """Each record.scan.host_samples.Source with its bytes and samples. None if sampling is over."""

def library_at(address: int, /) -> str:
    """The file name of the native library that has the address, or an empty string."""

def stop(program_failed: bool = False, /) -> int:
    """Returns the errno with which the recording or its trace stopped early, or 0."""

def flush() -> None:
    """Wait until all that has been recorded is in the trace."""

def trace_moved(path: str, ranks: int, /) -> None: ...
def start_cupti(cuda_major: int, launches: bool, records: int, /) -> str | None:
    """Returns why CUPTI cannot be used, if it cannot. record.cuda.cupti explains `records`."""

def timed_launches(device: int, /) -> int: ...
def hook_cuda_allocator(is_pluggable: bool, /) -> bool:
    """Record also the tensors that it does not report. Call it as each recording joins CUDA."""

def allocator_hides_tensors() -> bool: ...
def standing_refusal() -> int | None:
    """The CUDA device of the latest refusal, unless the program has got over it."""

def adopt_segment(device: int, address: int, size: int, /) -> None: ...
def set_lump(pool: int, device: int, size: int, /) -> None:
    """List older blocks that are too many to adopt as one, in place of the last such lump."""

def stop_cupti(activity_only: bool, /) -> None: ...
def cupti_totals() -> tuple[str | None, int, int, int, int, int]:
    """After a flush: why there are no activity records, and the counts of kernel records, dropped
    records, unjoined records, memory records and memory records that disagree."""

def pool_bytes(device: int, /) -> int:
    """What the device's stream-ordered pools hold, by CUPTI's latest records."""

def adopt(pool: int, device: int, address: int, size: int, /) -> None:
    """List a block made before recording began."""

def mark_step() -> None: ...
def optimizer_step(optimizer: object, args: object, kwargs: object, /) -> None: ...
def note(key: str, content: bytes, /) -> None: ...
def on_pause(callback: Callable[[int], object], /) -> None:
    """Set what a pause calls. Its argument has the bits of record.scan.pause.Reason."""

def before_next_operation(callback: Callable[[int], object] | None, /) -> None:
    """Call it once, in a pause, before PyTorch's next operation. None takes that back."""

def watch(
    tick: int, tensor_rise: int, host_rise: int, step_kind: int, idle_ticks: tuple[int, ...], /
) -> None:
    """Say at which steps to pause. The arguments are the fields of record.scan.schedule.Watch."""

def progress() -> tuple[bool, int, int, int, int, int, int, int, int]:
    """The fields of record.scan.pause.Progress."""

def live_bytes(pool: int, device: int, /) -> int | None: ...
def cpu_peak() -> int: ...
def live_sites() -> list[tuple[int, int]]:
    """Each site that has tensor blocks live, with their bytes."""

def numbered_modules() -> list[tuple[int, int]]:
    """The id() of each module and of its type, from number 1 on."""

def note_replica(replica: object, original: object, /) -> None: ...

RawShape: TypeAlias = tuple[int, list[int]]  # the arguments of model.shapes.shape_from
RawInput: TypeAlias = tuple[list[int | str], RawShape]  # the argument, then keys inside it

def call_at_refusal() -> tuple[list[RawInput], bool, bool, list[RawInput]] | None:
    """The fields of model.shapes.ModelCall."""

def cpu_swing() -> int:
    """How far the last step's peak of CPU tensors lies above what is live now."""

def find_block(address: int, /) -> tuple[int, int] | None:
    """The size and site of the recorded tensor block at the address."""

def find_enclosing_blocks(addresses: list[int], /) -> list[tuple[int, int, int, int]]:
    """Each of the sorted addresses that lies in a recorded tensor block, with that block's start,
    size and site."""

def list_blocks(
    tensors: list[object], addresses: list[int], bytes_in_view: list[int], blocks: list[object], /
) -> list[object]:
    """Adds to walk_heap's `blocks` those that are recorded, and returns the other tensors."""

def files_since(first_frame: int, /) -> tuple[list[str], int]:
    """The files of the frames interned from that id on, and the next id."""

# For the callbacks of training frameworks

def ignore_loops(code: CodeType | None, /) -> None:
    """Until the next call, count no loop as steps that runs in or under a frame of that code."""

def take_peak() -> tuple[int, bytes] | None:
    """The fullest device's peak since the last call, and the sites in it, packed for
    sum_by_category. None at the first call in a recording, or the first after stop_metering."""

def stop_metering() -> None: ...
def add_own_memory(host_bytes: int, /) -> None:
    """Leave so many more resident bytes out of the program's, or fewer if it is negative."""

def sum_by_category(sites: bytes, rules: list[bytes], /) -> tuple[list[int], int]:
    """The bytes by the number of their category, and those of sites that have no rules.
    analysis.category_rules makes the rules."""

# Requests from other processes

def take_scan_request() -> bool:
    """Whether a scan has been asked for through the trace. Each step pauses until it is taken."""

def locate_pending_calls() -> tuple[int, ...] | None:
    """The fields of live.attach.debugger.Queue, or None if this CPython has it elsewhere. Call
    it on the main thread."""

# Shared values

def enum_members() -> list[tuple[str, int]]:
    """The name in C and the value of each member of the enums that the Python side has too."""

# The exit status

def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""

def exit_in(seconds: int, status: int, /) -> None:
    """End the process then, whoever has the GIL."""

# Decoding

Tables: TypeAlias = tuple[
    list[str],
    list[tuple[int, int, int, int]],  # frames: caller, file, function, line
    # sites: stack, space, module, kernel, stream or forward stack, then the totals of a Site
    list[tuple[Any, ...]],
    # spaces: the fields of model.trace.Peak, and those of model.trace.Refusal; or None if unused
    list[tuple[tuple[int, int, int], tuple[int, int, int, int, int], RawShape] | None],
    # samples: step, nanoseconds, host bytes, kind, loop, tensor bytes ever, end of its changes, and
    # each space with its peak
    list[tuple[int, int, int, int, int, int, int, list[tuple[int, int]]]],
    list[tuple[int, int, int]],  # changes: site, live bytes, live blocks
    list[tuple[int, bytes]],  # notes: key, content
    list[tuple[int, int, RawShape, int, int] | None],  # lots: site, then as in model.shapes.Lot
]

def is_on_network(fd: int, /) -> bool: ...
def recorded() -> tuple[bool, Tables]:
    """Whether the recording still runs, and the tables of all of it so far."""

def decode(
    read: Callable[[int], bytes], commit: int, most_events: int, /
) -> tuple[int, bool, Tables, bytes, int, int, tuple[int, int, int, tuple[int, int] | None] | None]:
    """Return the fields of formats.tbt.slots.Decoded. `read` gives the slot's bytes in order, as a
    file's does. Raises OverflowError, whose text is the limit, if the slot holds too much of
    something."""

def open_decoder() -> object:
    """For decode_more, on one thread at a time."""

def decode_more(
    decoder: object, read: Callable[[int], bytes], commit: int, /
) -> tuple[int, bool, Tables, bytes, int, int, object]:
    """As decode, with no events. `read` gives the bytes after the decoder's last commit."""

def list_lifetimes(
    read: Callable[[int], bytes],
    length: int,
    first_listed: int,
    checksum: int,
    table_of_site: bytes,
    most_rows: int,
    /,
) -> (
    tuple[
        bool,  # whether all the records could be read
        int,  # their checksum, which goes on from the one given
        int,  # the count of moments
        bytes,  # the marks of src/format/lifetimes.h
        list[bytes],  # shapes, in 64-bit numbers: the dtype, then the sizes
        list[tuple[int, dict[str, bytes]]],  # tables: number, columns of model.blocks.BlockTable
    ]
    | None
):
    """List the blocks that are live in the records from the offset `first_listed` on. Each goes in
    the table whose 16-bit number its site has. None if there are too many."""

# Scanning

# kind, folded text, type, object, file of a root, what a root's thread runs
RawHop: TypeAlias = tuple[int, str, type | None, object, str | None, CodeType | None]
# parent, hop, shared texts, cycle, members, items, bytes in view, host bytes, array bytes,
# autograd nodes
RawGroup: TypeAlias = tuple[
    int, RawHop, list[str], list[RawHop] | None, int, int, int, int, int, int
]

def call_between_pauses(function: object, /, *args: object, **keywords: object) -> object:
    """Call it on this thread, with no pause under way or beginning meanwhile."""

def call_paused(callback: Callable[[int], object], /) -> bool:
    """Call it on a fresh thread while the program is held. False if that was not safe."""

def read_tensors(begins: bool, /) -> bool:
    """Inside a pause, bracket the reading of tensors, during which held threads wait without a
    limit. False if one has already gone on."""

def is_in_operation(thread: int, /) -> bool:
    """Inside a pause: whether the thread of that id runs a PyTorch operation, and is not held."""

# The fields of record.scan.budget.Reach, then NumPy's getters for `nbytes` and `base`, if any
Walk: TypeAlias = (
    tuple[int, int, int] | tuple[int, int, int, GetSetDescriptorType, GetSetDescriptorType]
)

def list_instances(
    types: tuple[type, ...], largest_size: int, most_instances: int, /
) -> tuple[tuple[list[object], ...], int] | None:
    """A list for each type, and the size of the heap in objects. An object of several types goes
    in the last of them. None as soon as a limit is passed."""

def reach_instances(types: tuple[type, ...], walk: Walk, /) -> tuple[list[object], ...]:
    """Likewise, but only those that such a walk comes to."""

def walk_heap(
    walk: Walk,
    tensors: list[object],
    nodes: list[object],
    detours: list[object],
    links: list[object],
    blocks: list[object],
    ignored: list[object],
    namespaces: list[object],
    unwound: list[object],
    shortcuts: list[int],
    byways: list[int],
    /,
) -> tuple[
    list[RawGroup],
    # shares: group or -1 if no path reaches it, site, bytes, blocks, roles, estimated unseen bytes
    list[tuple[int, int, int, int, int, int]],
    list[tuple[int, int, list[list[RawHop]]]],  # cuts: group, bytes freed, other holders
    bool,  # whether it was cut short
    bool,  # whether it was cut short among the libraries' roots
]: ...

# The model of the caching allocator. Lists are packed as in src/allocator/replay.h, and None is
# no limit. Both functions release the GIL, and raise ValueError for what no allocator could do.

# events, each block's size number, each block's stream, sizes
RawRequests: TypeAlias = tuple[bytes, bytes, bytes, bytes]
# The fields of analysis.allocator_settings.Allocator
RawAllocator: TypeAlias = tuple[bool, int, bool, int, int | None, int, float, bytes]
# The fields of model.history.Room
RawRoom: TypeAlias = tuple[int | None, int | None, int | None]

def replay_requests(
    requests: RawRequests, allocator: RawAllocator | None, room: RawRoom, /
) -> tuple[int, int, int | None]:
    """The peaks of requested and of reserved bytes, and the event that was refused, if any."""

def check_replay(
    requests: RawRequests,
    allocator: RawAllocator,
    room: RawRoom,
    addresses: bytes,
    reserved: bytes,
    /,
) -> tuple[int | None, bytes]:
    """The first event that differs from the record, and the releases that a request forced."""
