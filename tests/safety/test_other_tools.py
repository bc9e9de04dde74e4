"""A job is diagnosed, and the other tool works, when both run at once."""

import importlib.util


def test_async_tasks(launch):
    program = """
        import asyncio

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

        async def main():
            kept, task = [], asyncio.create_task(chatter())
            with tensorblame.profile() as run:
                await asyncio.create_task(serve(run, kept))
            task.cancel()
            print(run.report().steps, *holders_in(run.report()))

        asyncio.run(main())
    """
    assert launch(program).stdout == "14 kept[*]\n"


def test_coverage(launch):
    assert importlib.util.find_spec("coverage"), "This needs coverage: pip install coverage"
    program = """
        import coverage

        def measure(block):
            measurement = coverage.Coverage(data_file=None, include=leak.__code__.co_filename)
            with block, measurement.collect():
                leak()
            return sorted(measurement.get_data().lines(leak.__code__.co_filename))

        plain = measure(contextlib.nullcontext())
        assert measure(run := tensorblame.profile()) == plain != []
        print(*holders_in(run.report()))
    """
    done = launch(program)
    assert done.stdout == "kept[*]\n"
    assert "Warning" not in done.stderr


def test_pdb(launch):
    program = """
        def main():
            train, kept = trainer(), []
            with tensorblame.profile() as run:
                breakpoint()
                for _ in range(14):
                    train()
                    kept.append(torch.ones(1 << 16))
            print("found", *holders_in(run.report()))

        main()
    """
    commands = [*["next"] * 20, "p len(kept), tensorblame.holders()[0].holder", *["next"] * 25, "c"]
    done = launch(program, typed="\n".join([*commands, ""]), PYTHONBREAKPOINT="")
    assert ", 'kept[*]')" in done.stdout
    assert "found kept[*]" in done.stdout
    assert "tensorblame/" not in done.stdout  # it never stopped in our code


def test_torch_profiler(launch):
    program = """
        import collections

        def operations(block):
            with block, torch.profiler.profile(profile_memory=True, with_stack=True) as profiler:
                leak()
            names = (event.name for event in profiler.events())
            return collections.Counter(name for name in names if name.startswith(("aten", "Optim")))

        plain = operations(contextlib.nullcontext())
        recorded = operations(run := tensorblame.profile())
        assert recorded == plain and plain["aten::addmm"] == 28, (recorded, plain)
        print(run.report().steps, *holders_in(run.report()))
    """
    assert launch(program).stdout == "14 kept[*]\n"
