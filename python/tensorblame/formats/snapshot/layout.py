"""Checks the data of a snapshot and gives it types. All differences between versions end here."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorblame.formats.snapshot.pickle_data import BadSnapshot
from tensorblame.formats.snapshot.stacks import Place, Stacks, python_place
from tensorblame.model.block_map import BlockState
from tensorblame.model.trace import Frame

_MOST_DEVICES = 255
_MOST_DISTINCT_FRAMES = 500_000
# In a real file no record and no reference to a frame is written in less.
_BYTES_A_RECORD, _BYTES_A_REFERENCE = 12, 2
_STATES: dict[str, BlockState] = {
    "active_allocated": "live",
    "active_pending_free": "pending",
    "active_awaiting_free": "pending",
    "inactive": "free",
}
_ACTIONS = {
    *("alloc", "free_requested", "free_completed", "oom"),
    *("segment_alloc", "segment_free", "segment_map", "segment_unmap"),
}


class Extent(NamedTuple):
    """A segment, or the mapped part of an expandable one."""

    start: int
    end: int
    stream: int
    is_private: bool
    is_expandable: bool


class FinalBlock(NamedTuple):
    address: int
    size: int
    state: BlockState
    stack: Frame


class Event(NamedTuple):
    action: str
    address: int  # for an `oom`, the free bytes on the device
    size: int  # as requested, before rounding
    stream: int
    is_private: bool
    stack: Frame
    time_us: int


@dataclass
class DeviceDump:
    extents: list[Extent] = field(default_factory=list)
    blocks: list[FinalBlock] = field(default_factory=list)  # those that are not free
    events: list[Event] = field(default_factory=list)


class Settings(NamedTuple):
    expandable: bool
    max_split_size: int | None
    divisions: dict[int, int]  # by the power of two, in MiB, at which they start to apply


class OptimizerStep(NamedTuple):
    end_us: int
    name: str


@dataclass
class Dump:
    devices: dict[int, DeviceDump]
    settings: Settings
    optimizer_steps: list[OptimizerStep]  # oldest first
    files: list[str]


def _number(record: dict[str, Any], key: str, default: int | None = None) -> int:
    value = record.get(key, default)
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise BadSnapshot(f"a field {key!r} is missing, or is not a count")
    return value


def _text(record: dict[str, Any], key: str) -> str:
    value = record.get(key)
    if type(value) is not str:
        raise BadSnapshot(f"a field {key!r} is missing, or is not text")
    return value


def _list(value: Any, name: str) -> list[Any]:
    if type(value) is not list:
        raise BadSnapshot(f"a field {name!r} is missing, or is not a list")
    return value


def _dict(value: Any, name: str) -> dict[str, Any]:
    if type(value) is not dict:
        raise BadSnapshot(f"{name!r} holds something that is not a dict")
    return value


def _is_private(pool: Any) -> bool:
    return type(pool) in (tuple, list) and any(pool[:2])


def _settings(fields: dict[str, Any]) -> Settings:
    table = _dict(fields.get("roundup_power2_divisions", {}), "roundup_power2_divisions")
    split = fields.get("max_split_size", -1)
    return Settings(
        bool(fields.get("expandable_segments")),
        None if split == -1 else _number(fields, "max_split_size"),
        {1 << power: _number(table, str(1 << power), 0) for power in range(16)},
    )


class _Reader:
    def __init__(self, file_size: int) -> None:
        self._bytes_left = file_size
        self._stacks = Stacks()
        # By identity, which is safe while the decoded data is alive.
        self._places: dict[int, Place | None] = {}
        self._by_frames: dict[tuple[int, ...], Frame] = {}
        self._by_list: dict[int, Frame] = {}

    def _spend(self, count: int) -> None:
        """Shared references can make a small file stand for any number of records."""
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise BadSnapshot("it repeats its records by reference, past what its size can hold")

    def _records(self, value: Any, name: str) -> Iterator[dict[str, Any]]:
        self._spend(len(_list(value, name)) * _BYTES_A_RECORD)
        return (_dict(record, name) for record in value)

    def _place(self, frame: Any) -> Place | None:
        if id(frame) not in self._places:
            file, function = _text(_dict(frame, "frames"), "filename"), _text(frame, "name")
            line = frame.get("line")  # CPython gives -1 for code that has no line
            self._places[id(frame)] = python_place(file, function, line if type(line) is int else 0)
        return self._places[id(frame)]

    def _stack(self, record: dict[str, Any]) -> Frame:
        frames = record.get("frames")
        if not frames:
            return self._stacks.empty
        if id(frames) not in self._by_list:
            self._spend(len(_list(frames, "frames")) * _BYTES_A_REFERENCE)
            key = tuple(map(id, frames))
            if key not in self._by_frames:
                self._by_frames[key] = self._stacks.of([*filter(None, map(self._place, frames))])
                if len(self._stacks) > _MOST_DISTINCT_FRAMES:
                    raise BadSnapshot(f"it has more than {_MOST_DISTINCT_FRAMES:,} distinct frames")
            self._by_list[id(frames)] = self._by_frames[key]
        return self._by_list[id(frames)]

    def _add_segment(self, device: DeviceDump, segment: dict[str, Any]) -> None:
        start = address = _number(segment, "address")
        for block in self._records(segment.get("blocks"), "blocks"):
            size, state = _number(block, "size"), _STATES.get(_text(block, "state"))
            if state is None or not size:
                raise BadSnapshot("a block has an unknown state, or no size")
            if state != "free":
                # Up to PyTorch 2.0 the frames are in a history, the latest use first.
                latest = next(self._records(block.get("history", []), "history"), block)
                device.blocks.append(FinalBlock(address, size, state, self._stack(latest)))
            address += size
        if address - start != _number(segment, "total_size") or address == start:
            raise BadSnapshot("the blocks of a segment do not add up to its size")
        is_private = _is_private(segment.get("segment_pool_id"))
        is_expandable = bool(segment.get("is_expandable"))
        stream = _number(segment, "stream", 0)
        device.extents.append(Extent(start, address, stream, is_private, is_expandable))

    def _events(self, entries: Any) -> list[Event]:
        return [
            Event(
                action,
                _number(entry, "device_free" if action == "oom" else "addr"),
                _number(entry, "size"),
                _number(entry, "stream", 0),
                _is_private(entry.get("pool_id")),
                self._stack(entry),
                _number(entry, "time_us", 0),
            )
            for entry in self._records(entries, "device_traces")
            if (action := _text(entry, "action")) in _ACTIONS
        ]

    def _optimizer_steps(self, annotations: Any) -> list[OptimizerStep]:
        steps = [
            OptimizerStep(_number(annotation, "time_us"), name[:100])
            for annotation in self._records(annotations, "external_annotations")
            if (name := _text(annotation, "name")).startswith("Optimizer.step#")
            and _text(annotation, "stage") == "END"
        ]
        return sorted(steps)

    def read(self, top: dict[str, Any]) -> Dump:
        devices: dict[int, DeviceDump] = defaultdict(DeviceDump)
        for segment in self._records(top["segments"], "segments"):
            self._add_segment(devices[_number(segment, "device", 0)], segment)
        for index, entries in enumerate(_list(top.get("device_traces", []), "device_traces")):
            if events := self._events(entries):
                devices[index].events = events
        if max(devices, default=0) >= _MOST_DEVICES:
            raise BadSnapshot(f"it has more than {_MOST_DEVICES} devices")
        return Dump(
            dict(sorted(devices.items())),
            _settings(_dict(top.get("allocator_settings", {}), "allocator_settings")),
            self._optimizer_steps(top.get("external_annotations", [])),
            self._stacks.files,
        )


def dump_from(data: Any, file_size: int) -> Dump:
    """A bare list of segments is what torch.cuda.memory_snapshot() returns."""
    if type(data) is list:
        data = {"segments": data}
    if type(data) is not dict or "segments" not in data:
        raise BadSnapshot("it is a pickle of something else")
    return _Reader(file_size).read(data)
