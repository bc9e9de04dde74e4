"""CPU blocks and their stacks, with PyTorch's own profiler as the oracle."""

import gc
import itertools
import os
import random
import sys
import threading
import traceback
from collections import Counter

import pytest
import torch
from torch import nn

from programs.leaks import batch, network, train
from support import MIB, device, record, traced
from tensorblame.model.trace import Pool


def lines_of(trace, size):
    """The stacks, as (function, line), of the sites that allocated blocks of that size."""
    sites = [site for site in trace.sites if site.calls and site.total == size * site.calls]
    return [[(frame.function, frame.line) for frame in site.frames()] for site in sites]


def test_live_and_peak_bytes_equal_the_profilers_events():
    kept = []

    def program():
        with torch.profiler.profile(profile_memory=True) as profiler:
            model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.LazyLinear(4))
            model(torch.ones(1, 3, 16, 16))
            optimizer = torch.optim.Adam(model.parameters())
            for rows in (4, 32, 8):
                model(torch.ones(rows, 3, 16, 16)).sum().backward()
                optimizer.step()
            kept.extend([profiler, model, optimizer, torch.ones(999).share_memory_()])

    gc.collect()
    trace = traced(program)
    events = [e for e in kept[0].profiler.kineto_results.events() if e.name() == "[memory]"]
    sizes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    new = [site for site in trace.sites if site.stack and site.stack.function]
    earlier = sum(site.live_bytes for site in trace.sites if site not in new)
    assert len(sizes) > 200
    assert sum(site.calls for site in new) == sum(size > 0 for size in sizes)
    assert sum(site.live_bytes for site in new) == sum(sizes)
    (peak,) = trace.peaks.values()
    assert peak.bytes - earlier == max(itertools.accumulate(sizes))


def test_blocks_from_before_the_recording_count_and_can_be_freed():
    gc.collect()
    baseline = device(record(lambda: None), "cpu").live_bytes
    earlier = [torch.ones(MIB), torch.ones(2 * MIB)]
    cpu = device(record(earlier.pop), "cpu")
    assert (cpu.live_bytes - baseline, cpu.peak_bytes - baseline) == (4 * MIB, 12 * MIB)


def test_each_thread_has_its_own_stack():
    def inner(size):
        return torch.empty(size, dtype=torch.uint8)

    def work(size):
        for _ in range(500):
            inner(size)

    def program():
        threads = [threading.Thread(target=work, args=(7001,)) for _ in range(4)]
        [thread.start() for thread in threads]
        inner(7003)
        [thread.join() for thread in threads]

    trace = traced(program)
    first = inner.__code__.co_firstlineno
    ((*on_threads,),), ((*on_main,),) = lines_of(trace, 7001), lines_of(trace, 7003)
    assert on_threads[:2] == [("inner", first + 1), ("work", first + 5)]
    assert on_main[:2] == [("inner", first + 1), ("program", first + 10)]
    assert sum(site.calls for site in trace.sites if site.total == 7001 * site.calls) == 2000


def test_code_at_a_reused_address_keeps_its_own_name():
    def program():
        for index in range(200):
            scope = {"torch": torch}
            exec(f"def größe{index}(): torch.empty({9000 + index}, dtype=torch.uint8)", scope)
            scope.pop(f"größe{index}")()

    trace = traced(program)
    assert [lines_of(trace, 9000 + i)[0][0][0] for i in range(200)] == [
        f"größe{i}" for i in range(200)
    ]


def test_a_very_deep_stack_keeps_its_innermost_frames():
    def descend(depth):
        return descend(depth - 1) if depth else torch.empty(7005, dtype=torch.uint8)

    (stack,) = lines_of(traced(descend, 600), 7005)
    assert [function for function, _ in stack] == ["descend"] * 255 + [""]


def test_the_peak_is_sorted_into_categories():
    def program():
        model = nn.Sequential(
            *[m for _ in range(4) for m in (nn.Linear(512, 512, False), nn.Tanh())]
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
        for _ in range(10):
            inputs = torch.ones(4096, 512)
            model(inputs).sum().backward()
            optimizer.step()

    cpu = device(record(program), "cpu")
    categories = cpu.peak.categories
    assert sum(categories.values()) == cpu.peak_bytes
    assert [categories[name] for name in ("parameters", "optimizer state")] == [4 * MIB] * 2
    assert categories["gradients"] == pytest.approx(4 * MIB, abs=100)
    assert categories["inputs"] == pytest.approx(8 * MIB, abs=100)
    assert categories["saved activations"] in (24 * MIB, 32 * MIB)
    assert cpu.peak.modules[0].module == "Sequential.*"


def test_with_no_gpu_in_use_nothing_of_the_driver_is_recorded():
    trace = traced(lambda: torch.ones(3))
    assert {site.space.pool for site in trace.sites} == {Pool.CPU_TENSORS}
    assert not trace.info.records_kernels


def test_results_and_random_state_do_not_change():
    def program(results):
        torch.manual_seed(0)
        model = network("cpu")
        optimizer, kept = torch.optim.Adam(model.parameters()), []
        for _ in range(20):
            train(model, optimizer, "cpu")
            kept.append(model(batch("cpu")))
        results += [torch.cat(kept).tolist(), torch.get_rng_state().tolist()]

    plain, recorded = [], []
    program(plain)
    assert record(program, recorded).findings
    assert recorded == plain


def test_scans_beside_backward_passes_on_other_threads():
    def work(kept):
        model = network("cpu")
        for _ in range(150):
            model(batch("cpu")).sum().backward()
            kept.append(model(batch("cpu")).sum())

    def program():
        kept = []
        threads = [threading.Thread(target=work, args=(kept,)) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]

    assert record(program).findings[0].kind == "graph-retained"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_trace_alone():
    def program():
        if (child := os.fork()) == 0:
            torch.empty(7007, dtype=torch.uint8)
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        torch.empty(7009, dtype=torch.uint8)

    trace = traced(program)
    assert (len(lines_of(trace, 7007)), len(lines_of(trace, 7009)), trace.damage) == (0, 1, [])


def test_every_stack_is_the_one_that_python_sees():
    """Only the frames that changed are looked up, so calls must reuse each other's places."""
    generator, expected = random.Random(0), {}

    def allocate():
        size, frames = 10_000 + len(expected), traceback.walk_stack(sys._getframe())
        expected[size] = [(frame.f_code.co_name, line) for frame, line in frames][1:]
        torch.empty(size, dtype=torch.uint8)

    def resumed():
        while True:
            yield wander((yield))

    def wander(depth):
        for _ in range(generator.randrange(1, 3)):
            generator.choice(ways)(depth - 1) if depth > 0 else allocate()

    def through_generator(depth):
        walker = idle.pop() if idle else resumed()
        next(walker)
        walker.send(depth)
        idle.append(walker)

    def deep(depth, extra=None):
        extra = generator.choice([0, 0, 0, 3, 60, 130]) if extra is None else extra
        return deep(depth, extra - 1) if extra else wander(depth)

    def through_new_code(depth):
        eval(
            compile("\n" * generator.randrange(9) + "wander(depth)", "made", "eval"),
            names,
            locals(),
        )

    def through_c(depth):
        return list(map(wander, [depth]))

    idle, names = [], {"wander": wander}
    ways = [wander, through_generator, deep, through_new_code, through_c, lambda d: wander(d)]
    trace = traced(lambda: [wander(generator.randrange(6)) for _ in range(500)])
    recorded, wanted = Counter(), Counter()
    for site in trace.sites:
        frames = [(frame.function, frame.line) for frame in site.frames() if frame.function]
        if frames and frames[0][0] == "allocate":
            recorded[tuple(frames[1:])] += site.total
    for size, frames in expected.items():
        wanted[tuple(frames[:254])] += size
    assert len(wanted) > 500 and any(len(frames) == 254 for frames in wanted)
    assert recorded == wanted
