"""Jobs that run under asyncio, coverage, pdb or torch.profiler."""

import asyncio
import collections
import contextlib

import torch

import tensorblame
from programs import main
from programs.jobs import holders_in, leak, trainer


def async_tasks():
    async def batches():
        for _ in range(14):
            yield await asyncio.to_thread(torch.ones, 1 << 16)

    async def serve(run, kept):
        train = trainer()
        async for batch in batches():
            train()
            kept.append(batch)
            run.step()

    async def chatter():
        while True:
            torch.ones(10)
            await asyncio.sleep(0.001)

    async def work():
        kept, task = [], asyncio.create_task(chatter())
        with tensorblame.profile() as run:
            await asyncio.create_task(serve(run, kept))
        task.cancel()
        print(run.report().steps, *holders_in(run.report()))

    asyncio.run(work())


def under_coverage():
    import coverage  # its test says what to install

    def measure(block):
        measurement = coverage.Coverage(data_file=None, include=leak.__code__.co_filename)
        with block, measurement.collect():
            leak()
        return sorted(measurement.get_data().lines(leak.__code__.co_filename))

    plain = measure(contextlib.nullcontext())
    run = tensorblame.profile()
    assert measure(run) == plain != []
    print(*holders_in(run.report()))


def under_pdb():
    train, kept = trainer(), []
    with tensorblame.profile() as run:
        breakpoint()
        for _ in range(14):
            train()
            kept.append(torch.ones(1 << 16))
    print("found", *holders_in(run.report()))


def under_torch_profiler():
    def operations(block):
        with block, torch.profiler.profile(profile_memory=True, with_stack=True) as profiler:
            leak()
        names = (event.name for event in profiler.events())
        return collections.Counter(name for name in names if name.startswith(("aten", "Optim")))

    plain = operations(contextlib.nullcontext())
    recorded = operations(run := tensorblame.profile())
    assert recorded == plain and plain["aten::addmm"] == 28, (recorded, plain)
    print(run.report().steps, *holders_in(run.report()))


if __name__ == "__main__":
    main(globals())
