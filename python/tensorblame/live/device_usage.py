"""Reads how each CUDA device is filled, from the allocator, the recording and NVML."""

from typing import Any

from tensorblame.extension import core
from tensorblame.live import nvml
from tensorblame.live.torch_api import gpu as torch_gpu
from tensorblame.trace.block_map import Block, Segment, bounded
from tensorblame.trace.model import Pool
from tensorblame.trace.notes import DeviceUsage
from tensorblame.trace.segment_figures import add_segment


def _block(block: dict[str, Any]) -> Block:
    if block["state"] != "active_allocated":
        return Block(block["size"], "free" if block["state"] == "inactive" else "pending")
    recorded = core.find_block(block["address"])
    return Block(block["size"], "live", recorded[1] if recorded else None)


def _add_segment(usage: DeviceUsage, segment: dict[str, Any]) -> None:
    usage.expandable |= bool(segment.get("is_expandable"))
    is_private = any(segment.get("segment_pool_id", ()))
    blocks = list(map(_block, segment["blocks"]))
    add_segment(usage, Segment(segment["total_size"], blocks, segment["stream"], is_private))


def _read_device(index: int, properties: Any, *, with_driver: bool) -> DeviceUsage:
    usage = DeviceUsage(properties.total_memory, *torch_gpu.cuda_counters(index))
    if not usage.reserved:  # with caching off, the allocator keeps no counts
        usage.allocated = usage.reserved = core.live_bytes(Pool.CUDA_TENSORS, index) or 0
    if with_driver:
        usage.outside = core.live_bytes(Pool.DRIVER, index)
        usage.driver_pools = core.pool_bytes(index)
    uuid = getattr(properties, "uuid", None)
    at_least = usage.reserved if torch_gpu.cuda_has_context(index) else None
    reading = nvml.read_device(uuid and str(uuid), at_least=at_least)
    usage.used, usage.free, usage.own, usage.other_processes = reading
    return usage


def _ask_cuda(index: int, usage: DeviceUsage) -> None:
    """Only for a device in use, as it would make a context on any other."""
    fraction = torch_gpu.cuda_memory_fraction(index)
    usage.knows_cap = fraction is not None
    if fraction is not None and fraction < 1:
        usage.cap = int(fraction * usage.total)
    if usage.free is None:
        usage.free = torch_gpu.cuda_free_bytes(index)


def cached_bytes() -> dict[str, int]:
    """What PyTorch's allocator keeps on each device for reuse, though no tensor is in it."""
    count = len(torch_gpu.cuda_properties()) if torch_gpu.cuda_is_initialised() else 0
    counters = enumerate(map(torch_gpu.cuda_counters, range(count)))
    return {f"cuda:{index}": reserved - live for index, (live, reserved, _) in counters}


def read_usage(*, with_driver: bool, after_refusal: bool) -> dict[str, DeviceUsage]:
    devices = [
        _read_device(index, properties, with_driver=with_driver)
        for index, properties in enumerate(torch_gpu.cuda_properties())
    ]
    for segment in torch_gpu.cuda_segments():
        _add_segment(devices[segment["device"]], segment)
    for index, usage in enumerate(devices):
        usage.segments = bounded(usage.segments)
        # Only then, as a CUDA call at any other time could spoil a graph that is being captured.
        if after_refusal and (usage.reserved or usage.refusals):
            _ask_cuda(index, usage)
    return {f"cuda:{index}": usage for index, usage in enumerate(devices)}
