"""Small snapshots written by hand, in PyTorch's layout."""

MIB = 1 << 20
BASE = 1 << 40
SEGMENT = 64 * MIB
TORCH = "/env/lib/python3.12/site-packages/torch/"


def frames(*places):
    return [{"filename": file, "name": name, "line": line} for file, name, line in places]


def event(action, offset, size, stack=(), time_us=0):
    address = {"device_free": offset} if action == "oom" else {"addr": BASE + offset}
    return {"action": action, **address, "size": size, "frames": list(stack), "time_us": time_us}


def segment(*blocks, **fields):
    """Each block is a size, a state and a stack. The rest of the segment is free."""
    rest = SEGMENT - sum(size for size, _, _ in blocks)
    listed = [*blocks, (rest, "inactive", [])]
    return {
        "device": 0,
        "address": BASE,
        "total_size": SEGMENT,
        "segment_pool_id": (0, 0),
        "blocks": [{"size": size, "state": state, "frames": at} for size, state, at in listed],
        **fields,
    }


def leaking(steps=12, *, program="/job/train.py", torch=TORCH, annotated=True):
    """Each step keeps 2 MiB from line 7, after a temporary of 4 MiB from line 9."""
    native = [("??", "at::native::empty_cuda()", 0), ("Allocator.cpp", "malloc", 31)]
    call = (torch + "nn/modules/module.py", "_call_impl", 1500)
    keeps = frames(*native, call, (program, "main", 7))
    passes = frames(*native, call, (program, "main", 9))
    events, ends = [event("segment_alloc", 0, SEGMENT)], []
    for step in range(steps):
        now, offset = 10 * step + 1, 2 * MIB * step
        events.append(event("alloc", offset, 2 * MIB, keeps, now))
        for action in ("alloc", "free_requested", "free_completed"):
            events.append(event(action, offset + 2 * MIB, 4 * MIB - 100, passes, now))
        ends.append({"stage": "END", "name": "Optimizer.step#SGD.step", "time_us": now + 1})
    return {
        "segments": [segment(*[(2 * MIB, "active_allocated", keeps)] * steps)],
        "device_traces": [events],
        "allocator_settings": {"max_split_size": -1, "roundup_power2_divisions": {"1": 0}},
        "external_annotations": ends if annotated else [],
    }
