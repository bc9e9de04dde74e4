"""Reads a dump of torch.cuda.memory._dump_snapshot as a trace."""

import gc
import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

from tensorblame.errors import TensorblameError
from tensorblame.formats.snapshot.layout import DeviceDump, Dump, Settings, dump_from
from tensorblame.formats.snapshot.pickle_data import BadSnapshot, decode
from tensorblame.formats.snapshot.replay import BEFORE_EVENTS, History, Life, replay
from tensorblame.formats.snapshot.segments import Contradiction
from tensorblame.formats.snapshot.stacks import origin_rules
from tensorblame.formats.snapshot.steps import StepEnd, step_ends
from tensorblame.model.block_map import Block, bounded
from tensorblame.model.limits import Limit
from tensorblame.model.run_info import DeviceUsage, Failure, RunInfo
from tensorblame.model.sources import Sources
from tensorblame.model.trace import (
    OF_SNAPSHOT,
    Frame,
    Peak,
    Refusal,
    Sample,
    Site,
    Trace,
    tensor_space,
)
from tensorblame.units import MIB, size

_LARGEST_FILE = 512 * MIB
_MOST_SAMPLES = 1024
_DEVICES_SEARCHED_FOR_STEPS = 4
_BEFORE_RECORDING = Frame("<before recording>", "", 0, None)


@dataclass
class _Device:
    name: str
    history: History
    first_site: int
    lives: dict[Frame, list[Life]] = field(default_factory=dict)  # in the order of their sites

    def __post_init__(self) -> None:
        events = self.history.events
        self.refusals = [moment for moment, event in enumerate(events) if event.action == "oom"]
        self.knows_frees = any(e.action == "free_requested" and e.stack.function for e in events)
        has_stacks = any(event.stack.function for event in events)
        for life in self.history.lives:
            is_known = life.stack and (
                life.stack.function or (has_stacks and life.born != BEFORE_EVENTS)
            )
            stack = life.stack if life.stack and is_known else _BEFORE_RECORDING
            self.lives.setdefault(stack, []).append(life)
        if self.refusals:
            self.lives.setdefault(events[self.refusals[-1]].stack, [])

    def _is_freed_by_backward(self, life: Life) -> bool:
        events = self.history.events
        is_freed = self.knows_frees and 0 <= life.freed < len(events)
        return is_freed and not events[life.freed].stack.function

    def site(self, stack: Frame) -> Site:
        history, lives = self.history, self.lives[stack]
        at_end = [life.size for life in lives if life.freed == len(history.events)]
        at_peak = [life for life in lives if life.is_live_after(history.peak_moment)]
        return Site(
            stack=stack,
            space=tensor_space(self.name),
            module="",
            kernel="",
            stream=None,
            live_bytes=sum(at_end),
            live_blocks=len(at_end),
            calls=len(lives),
            total=sum(life.size for life in lives),
            bytes_at_peak=sum(life.size for life in at_peak),
            freed_by_backward=sum(
                life.size for life in filter(self._is_freed_by_backward, at_peak)
            ),
            bytes_at_refusal=sum(
                life.size for at in self.refusals[-1:] for life in lives if life.is_live_after(at)
            ),
        )

    def peak(self) -> Peak:
        history = self.history
        return Peak(history.peak_bytes, history.segments_after(history.peak_moment).reserved, 0)

    def usage_after(self, moment: int) -> DeviceUsage:
        """The size of the device is not in a snapshot, so it is 0."""
        taken = {
            life.address: Block(life.size, "live", site)
            if life.is_live_after(moment)
            else Block(life.size, "pending")
            for site, lives in enumerate(self.lives.values(), self.first_site)
            for life in lives
            if life.born <= moment < life.released
        }
        segments = self.history.segments_after(moment)
        usage = DeviceUsage(
            total=0,
            allocated=sum(block.size for block in taken.values() if block.state == "live"),
            reserved=segments.reserved,
            refusals=len(self.refusals),
            expandable=any(extent.is_expandable for extent in segments),
        )
        for segment in segments.carved(taken):
            usage.add_segment(segment)
        usage.segments = bounded(usage.segments)
        return usage

    def refusal(self) -> tuple[Refusal, DeviceUsage]:
        """The latest. All that the process could have had stands in for the size of the device."""
        moment = self.refusals[-1]
        event, usage = self.history.events[moment], self.usage_after(moment)
        usage.free, usage.total = event.address, usage.reserved + event.address
        site = self.first_site + list(self.lives).index(event.stack)
        return Refusal(
            site, usage.refusals, event.size, usage.reserved, event.time_us * 1000
        ), usage


def _history(name: str, device: DeviceDump, settings: Settings, trace: Trace) -> History:
    try:
        return replay(device, device.events, settings)
    except Contradiction:
        trace.damage.append(Limit("events-contradict", name))
    try:
        return replay(device, [], settings)
    except Contradiction:
        raise BadSnapshot("its segments overlap") from None


def _coverage(device: _Device) -> Iterator[Limit]:
    history = device.history
    if not history.events:
        yield Limit("no-history", device.name)
    elif old := sum(life.size for life in history.lives if life.born == BEFORE_EVENTS):
        yield Limit("history-begins-late", device.name, old)
    if not history.has_exact_sizes:
        yield Limit("sizes-rounded", device.name)


def _samples(devices: list[_Device], lead: _Device, ends: list[StepEnd]) -> list[Sample]:
    """The steps end among the events of `lead`, and other devices follow by the clock."""
    stride = -(-len(ends) // _MOST_SAMPLES) or 1
    steps = range(len(ends), 0, -stride)[::-1]
    ends = [ends[step - 1] for step in steps]
    times = list(accumulate((lead.history.events[end.moment].time_us for end in ends), max))
    changes: list[list[tuple[int, int, int]]] = [[] for _ in ends]
    allocated: Counter[int] = Counter()
    for device in devices:
        events = device.history.events
        # The first sample that sees each moment. The last two are never, and BEFORE_EVENTS.
        if device is lead:
            moments = [end.moment for end in ends]
            sample_of = [bisect_left(moments, moment) for moment in range(len(events))]
        else:
            clock = accumulate((event.time_us for event in events), max)
            sample_of = [bisect_left(times, time_us) for time_us in clock]
        sample_of += [len(ends), 0]
        for site, lives in enumerate(device.lives.values(), device.first_site):
            differences: dict[int, list[int]] = defaultdict(lambda: [0, 0])
            for life in lives:
                allocated[sample_of[life.born]] += life.size
                for sample, sign in ((sample_of[life.born], 1), (sample_of[life.freed], -1)):
                    differences[sample][0] += sign * life.size
                    differences[sample][1] += sign
            live_bytes = live_blocks = 0
            for sample, (more_bytes, more_blocks) in sorted(differences.items()):
                live_bytes, live_blocks = live_bytes + more_bytes, live_blocks + more_blocks
                if (more_bytes or more_blocks) and sample < len(ends):
                    changes[sample].append((site, live_bytes, live_blocks))
    ever = accumulate(allocated[index] for index in range(len(ends)))
    return [
        Sample(step, time_us * 1000, 0, end.kind, end.loop, total, own)
        for step, time_us, end, total, own in zip(steps, times, ends, ever, changes, strict=True)
    ]


def _add_device(trace: Trace, device: _Device) -> None:
    info, name = trace.info, device.name
    trace.sites.extend(map(device.site, device.lives))
    trace.peaks[tensor_space(name)] = device.peak()
    info.usage[name] = device.usage_after(len(device.history.events) - 1)
    if device.refusals:
        trace.refusals[name], info.usage_at_refusal[name] = device.refusal()
        info.failure = Failure("Allocation on device")
    if not trace.damage:
        info.limits += _coverage(device)


def _trace(dump: Dump, program: str) -> Trace:
    trace = Trace(
        info=RunInfo(program=program, origins=origin_rules(dump.files)),
        ended="unknown",
        sites=[],
        peaks={},
        samples=[],
        scans=[],
        refusals={},
        sources=Sources({}),  # nothing shows that the files here are those that ran
        damage=[],
        knows=OF_SNAPSHOT,
    )
    devices = []
    for index, dumped in dump.devices.items():
        name = f"cuda:{index}"
        devices.append(
            _Device(name, _history(name, dumped, dump.settings, trace), len(trace.sites))
        )
        _add_device(trace, devices[-1])
    if devices:
        # Not only the busiest: DataParallel's other devices see its threads, and no loop.
        busiest = sorted(devices, key=lambda device: -len(device.history.events))
        found = [
            (device, step_ends(device.history.events, dump.optimizer_steps))
            for device in busiest[:_DEVICES_SEARCHED_FOR_STEPS]
        ]
        trace.samples.extend(_samples(devices, *max(found, key=lambda pair: len(pair[1]))))
    if any(not trace.goes_on_after(refusal) for refusal in trace.refusals.values()):
        return replace(trace, ended="error")
    return trace


def _dump(path: str) -> Dump:
    with open(path, "rb") as file:
        if (file_size := os.fstat(file.fileno()).st_size) > _LARGEST_FILE:
            raise BadSnapshot(
                f"it is larger than {size(_LARGEST_FILE)}. Record with a smaller max_entries, or "
                "with stacks='python'"
            )
        return dump_from(decode(file.read(file_size)), file_size)


def read_snapshot(path: str) -> Trace:
    was_collecting = gc.isenabled()
    gc.disable()  # it would walk millions of new objects again and again, and find no garbage
    try:
        return _trace(_dump(path), os.path.basename(path))
    except OSError as error:
        raise TensorblameError(f"cannot read {path}: {error.strerror}") from None
    except BadSnapshot as error:
        reason = str(error)
    except MemoryError:
        reason = "there is not enough memory for it"
    finally:
        if was_collecting:
            gc.enable()
    raise TensorblameError(f"cannot read {path} as a PyTorch memory snapshot: {reason}")
