"""Makes seeded random requests of the real allocator under one setting, and prints what it did.

Its arguments are one of RUNS and the number of seeds, or "graph". Each seed gets a process.
"""

import json
import math
import multiprocessing
import random
import sys

import torch

MIB = 1 << 20
ROOM = 700 * MIB
SETTINGS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "max-split": "max_split_size_mb:32",
    "least-max-split": "max_split_size_mb:21",
    "max-rounding": "max_split_size_mb:24,max_non_split_rounding_mb:40",
    "divisions": "roundup_power2_divisions:4",
    "divisions-by-size": "roundup_power2_divisions:[2:8,8:1,16:2,>:16]",
    "collection": "garbage_collection_threshold:0.6",
    "collection-max-split": "garbage_collection_threshold:0.8, max_split_size_mb:40",
    "large-segment": "large_segment_size_mb:32",
    "expandable-large-segment": "expandable_segments:True,large_segment_size_mb:12",
    "expandable-divisions": "expandable_segments:True,roundup_power2_divisions:2",
}
# Each runs up against a memory fraction, and some also against a full card.
RUNS = [
    *(f"{name} fraction" for name in SETTINGS),
    *(f"{name} driver" for name in ("default", "expandable", "max-split", "least-max-split")),
]


def random_size(rng, usual):
    """Sizes recur, as they do in a model, so that equal free blocks are common."""
    kind = rng.random()
    if kind < 0.5:
        return rng.choice(usual)
    if kind < 0.6:
        return rng.choice([512, MIB, 2 * MIB, 10 * MIB, 20 * MIB, 32 * MIB]) + rng.randint(-1, 1)
    return int(math.exp(rng.uniform(0, math.log(90 * MIB)) if kind < 0.8 else rng.uniform(14, 18)))


class Program:
    """Keeps its own list of requests, which owes nothing to the allocator's record."""

    def __init__(self):
        self.streams = [torch.cuda.current_stream(), *(torch.cuda.Stream() for _ in range(3))]
        self.live, self.events, self.blocks, self.first_refusal = {}, [], [], None

    def allocate(self, size, stream):
        block = len(self.blocks)
        self.events.append(block)
        self.blocks.append((size, stream))
        try:
            with torch.cuda.stream(self.streams[stream]):
                self.live[block] = torch.empty(size, dtype=torch.uint8, device="cuda")
        except torch.cuda.OutOfMemoryError:
            refusal = len(self.events) - 1, torch.cuda.max_memory_reserved()
            self.first_refusal = self.first_refusal or refusal

    def free(self, block, used_on=None):
        self.events.append(~block)
        if used_on is not None:
            self.live[block].record_stream(self.streams[used_on])
        del self.live[block]
        torch.cuda.synchronize()

    def fill(self, size):
        """With powers of two, which no setting rounds up."""
        for power in range(25, size.bit_length()):
            if size >> power & 1:
                self.allocate(1 << power, stream=3)

    def swing(self, rng, steps):
        """The live bytes rise and fall, ever higher, until they no longer fit in ROOM."""
        usual, kept = [int(2 ** rng.uniform(9, 26)) for _ in range(12)], len(self.live)
        for step in range(steps):
            wanted = 1.4 * ROOM * step / steps * (0.75 + 0.25 * math.sin(step / 25))
            own = list(self.live)[kept:]
            is_over = sum(self.blocks[block][0] for block in own) > wanted
            if rng.random() < 0.004:
                self.events.append("empty_cache")
                torch.cuda.empty_cache()
            elif own and rng.random() < (0.8 if is_over else 0.3):
                self.free(rng.choice(own), rng.randrange(3) if rng.random() < 0.2 else None)
            else:
                self.allocate(random_size(rng, usual), rng.choice([0, 0, 0, 0, 0, 0, 1, 2]))


def run(title, seed):
    """None if this PyTorch lacks the setting."""
    name, limit = title.split()
    configure = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
    try:
        (configure or torch.cuda.memory._set_allocator_settings)(SETTINGS[name])
    except (RuntimeError, ValueError) as error:
        assert "Unrecognized" in str(error), error
        return None
    program = Program()
    free, total = torch.cuda.mem_get_info()
    allowed = ROOM + MIB // 2 if limit == "fraction" else None
    torch.cuda.memory._record_memory_history(context=None, max_entries=1_000_000)
    if allowed:
        torch.cuda.set_per_process_memory_fraction(allowed / total)
    else:
        program.fill(free - ROOM)
    program.swing(random.Random(f"{title} {seed}"), 1200)
    keys = ("action", "addr", "size", "stream", "device_free")
    entries = torch.cuda.memory._snapshot()["device_traces"][0]
    return {
        "settings": SETTINGS[name],
        "room": [total, free, allowed],
        "entries": [{key: entry[key] for key in keys if key in entry} for entry in entries],
        "events": program.events,
        "blocks": program.blocks,
        "first_refusal": program.first_refusal,
    }


def around_a_graph():
    """The entries and the segments, before and after a CUDA graph is captured."""
    torch.cuda.memory._record_memory_history(context=None, max_entries=1000)
    values, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    snapshots = [torch.cuda.memory._snapshot()]
    with torch.cuda.graph(graph):
        values = values + 1
    snapshots.append(torch.cuda.memory._snapshot())
    return [(snapshot["device_traces"][0], snapshot["segments"]) for snapshot in snapshots]


def main(title, seeds=1):
    if title == "graph":
        return around_a_graph()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        return [pool.apply(run, (title, seed)) for seed in range(int(seeds))]


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
