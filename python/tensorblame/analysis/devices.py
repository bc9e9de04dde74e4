"""Each device's totals, its accounts and its kernels."""

import ctypes
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from tensorblame.analysis.composition import workspace_bytes
from tensorblame.analysis.lines import fold_layers, users_frame
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.diagnosis import Accounts, Device, Kernel
from tensorblame.model.limits import Limit
from tensorblame.model.run_info import DeviceUsage
from tensorblame.model.trace import Pool, Site, Space, Trace, tensor_space

_MOST_KERNELS = 100


@functools.cache
def _cxx_runtime() -> Any:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    return library


@functools.cache
def demangle(name: str) -> str:
    """The name as it is if it is not mangled, or if there is no C++ runtime to ask."""
    if not name.startswith("_Z") or not (library := _cxx_runtime()):
        return name
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    text = ctypes.c_void_p(function(name.encode("utf-8", "replace"), None, None, None))
    if not text:
        return name
    readable = ctypes.string_at(text).decode("utf-8", "replace")
    ctypes.CDLL(None).free(text)
    return readable


def _kernels(run: RunIndex, sites: list[Site]) -> tuple[Kernel, ...]:
    groups: dict[tuple[str, int, str, str, str], list[Site]] = defaultdict(list)
    for site in sites:
        frame = users_frame(run.trace, site)
        place = (frame.file, frame.line, frame.function) if frame else ("", 0, "")
        groups[(*place, fold_layers(site.module), demangle(site.kernel))].append(site)
    kernels = [
        Kernel(
            name=name,
            launched_at=run.source.line(file, line, function) if file else None,
            module=module or None,
            launches=sum(site.calls for site in group),
            gpu_time_ns=sum(site.gpu_time_ns for site in group) if streams else None,
            streams=tuple(sorted(streams)),
        )
        for (file, line, function, module, name), group in groups.items()
        for streams in [{site.stream for site in group if site.stream is not None}]
    ]
    kernels.sort(key=lambda kernel: (-(kernel.gpu_time_ns or 0), -kernel.launches))
    return tuple(kernels[:_MOST_KERNELS])


def _context_bytes(usage: DeviceUsage) -> int | None:
    """What no call accounts for: the context, loaded kernels and the driver's own needs."""
    if usage.used is None or usage.used_by_others is None or usage.outside is None:
        return None
    context = usage.used - usage.used_by_others - usage.outside - usage.reserved
    return context if context >= 0 else None  # managed memory need not be on the device


def _accounts_at_end(trace: Trace, name: str, usage: DeviceUsage) -> Accounts:
    unheld = own = None
    missed = trace.scans[-1].missed if trace.scans else []
    if trace.scans and all(trace.sites[site].space.device != name for site, _ in missed):
        amounts = {s: n for s, n in trace.scans[-1].unheld if trace.sites[s].space.device == name}
        workspaces = workspace_bytes(trace)
        unheld, own = sum(amounts.values()), sum(workspaces.get(site, 0) for site in amounts)
    return Accounts(
        used=usage.used,
        other_processes=usage.used_by_others,
        context=_context_bytes(usage),
        outside_pytorch=usage.outside,
        reserved=usage.reserved,
        live=usage.allocated,
        pending_frees=usage.pending,
        private_pools=usage.private_pools if usage.knows_blocks else None,
        cached=usage.reserved - usage.allocated - usage.pending - usage.private_pools,
        held=None if unheld is None else usage.allocated - unheld,
        driver_pools=usage.driver_pools,
        pytorch_own=own,
        unexplained=None if unheld is None or own is None else unheld - own,
    )


def _accounts_at_peak(trace: Trace, name: str, usage: DeviceUsage) -> Accounts | None:
    """Other processes and the context are taken as they were at the last scan."""
    peak = trace.peaks.get(tensor_space(name))
    knows_segments = usage.outside is not None or trace.knows.segments
    if not peak or not knows_segments or peak.segments < peak.bytes:
        return None
    others, context = usage.used_by_others, _context_bytes(usage)
    known = others is not None and context is not None
    unheld = ((trace.sites[site], count) for site, count in workspace_bytes(trace).items())
    own = sum(min(site.bytes_at_peak, n) for site, n in unheld if site.space.device == name)
    return Accounts(
        used=(others or 0) + (context or 0) + peak.outside + peak.segments if known else None,
        other_processes=others,
        context=context,
        outside_pytorch=None if usage.outside is None else peak.outside,
        reserved=peak.segments,
        live=peak.bytes,
        cached=peak.segments - peak.bytes,
        pytorch_own=own if trace.scans else None,
    )


def _launches(trace: Trace, name: str) -> int:
    kernels = Space(Pool.KERNELS, name)
    return sum(site.calls for site in trace.sites if site.space == kernels)


def _timed_launches(trace: Trace, name: str) -> int:
    kernels, timed = Space(Pool.KERNELS, name), trace.info.timed_launches
    if not any(site.gpu_time_ns for site in trace.sites if site.space == kernels):
        return 0
    return _launches(trace, name) if timed is None else timed.get(name, 0)


def partial_gpu_times(trace: Trace) -> Iterator[Limit]:
    """Says so where GPU times could pass for totals of the run, and are not."""
    spaces = {site.space for site in trace.sites if site.gpu_time_ns}
    timed = sum(_timed_launches(trace, space.device) for space in spaces)
    launches = sum(_launches(trace, space.device) for space in spaces)
    if timed < launches:
        has_ended = trace.ended in ("finished", "error")  # or the count is that of the last scan
        yield Limit("partly-timed" if has_ended else "partly-timed-so-far", "", timed, launches)


def _device(run: RunIndex, name: str, live: Counter[Space]) -> Device:
    trace, space = run.trace, tensor_space(name)
    composition, usage = run.composer.at_peak(name), trace.info.usage.get(name)
    kernels = Space(Pool.KERNELS, name)
    launches = [site for site in trace.sites if site.space == kernels]
    has_kernels = trace.info.records_kernels and name != "cpu"
    return Device(
        name,
        trace.peak_bytes(space),
        live[space],
        peak=composition,
        accounts_at_peak=_accounts_at_peak(trace, name, usage) if usage else None,
        accounts_at_end=_accounts_at_end(trace, name, usage) if usage else None,
        refused_requests=trace.refusals[name].count if name in trace.refusals else 0,
        kernel_launches=_launches(trace, name) if has_kernels else None,
        timed_launches=_timed_launches(trace, name) if has_kernels else None,
        kernels=_kernels(run, launches),
    )


def devices(run: RunIndex) -> tuple[Device, ...]:
    live: Counter[Space] = Counter()
    for site in run.trace.sites:
        live[site.space] += site.live_bytes
    names = {space.device for space in (*live, *run.trace.peaks)} - {"cpu", "cuda"}
    in_order = sorted(names, key=lambda name: int(name.partition(":")[2]))
    host = ["cpu"] if run.trace.knows.host else []
    return tuple(_device(run, name, live) for name in in_order + host)
