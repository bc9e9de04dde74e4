"""torch.compile makes the same graphs, recorded or not."""

import re
import textwrap

import pytest

# Recording begins before the first call, and then again once all has been compiled.
COMPARISON = """
    import contextlib, functools, types
    from torch._dynamo.utils import counters

    class Descent(torch.optim.Optimizer):
        "Unlike PyTorch's own optimizers, it asks for no graph break."

        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.sub_(parameter.grad, alpha=0.01)

    def observe(make, run, step, first, second):
        torch.compiler.reset(), counters.clear(), torch.manual_seed(0)
        graphs, model, batch = [], nn.Linear(4, 4, bias=False), torch.ones(4)

        def backend(graph, _):
            graphs.append([node.op for node in graph.graph.nodes])
            return graph

        def backward():
            model(batch).square().sum().backward()

        compile = functools.partial(torch.compile, backend=backend)
        call = make(types.SimpleNamespace(**locals()))
        for block in (first, second, contextlib.nullcontext()):
            with block:
                for _ in range(3):
                    call()
        return graphs, dict(counters["graph_break"]), model.weight.tolist()

    def compare(case, make):
        nothing, run = contextlib.nullcontext(), tensorblame.profile()
        unmarked = types.SimpleNamespace(step=lambda: None)
        plain = observe(make, unmarked, lambda function: function, nothing, nothing)
        assert plain[0]
        for blocks in ((run, nothing), (nothing, run)):
            recorded = observe(make, run, tensorblame.step, *blocks)
            assert recorded == plain, (case, recorded, plain)
        print(f"{case}: {run.report().steps} {run.report().step_source}")

    session.reserve(Owner.PROFILE)
    leave_out_heap_walks()
"""

CASES = {
    "a whole step": """
        def make(job):
            optimizer = torch.optim.SGD(job.model.parameters(), lr=0.01)
            return job.compile(lambda: (job.backward(), optimizer.step(), optimizer.zero_grad()))
    """,
    "an optimizer's step": """
        def make(job):
            step = job.compile(torch.optim.Adam(job.model.parameters()).step)
            return lambda: (job.backward(), step())
    """,
    "an optimizer in a full graph": """
        def make(job):
            optimizer = Descent(job.model.parameters(), {})
            step = job.compile(lambda: optimizer.step(), fullgraph=True)
            return lambda: (job.backward(), step())
    """,
    "marks outside": """
        def make(job):
            forward = job.compile(job.model, fullgraph=True)
            return lambda: (forward(job.batch), job.run.step())
    """,
    "the decorator outside": """
        def make(job):
            forward = job.step(job.compile(lambda x: job.model(x).sin(), fullgraph=True))
            return lambda: forward(job.batch)
    """,
    "the decorator right inside": """
        def make(job):
            forward = job.compile(job.step(lambda x: job.model(x).sin()), fullgraph=True)
            return lambda: forward(job.batch)
    """,
    "both deep inside": """
        def make(job):
            inner, run = job.step(lambda x: job.model(x).sin()), job.run

            def outer(x):
                y = inner(x.cos())
                run.step()
                return y.exp()

            forward = job.compile(outer, fullgraph=True)
            return lambda: forward(job.batch)
    """,
}
# The steps of the others lie inside a graph, where nothing can count them.
COUNTED = {
    "a whole step": "3 optimizer steps",
    "an optimizer's step": "3 optimizer steps",
    "marks outside": "3 marks",
    "the decorator outside": "3 marks",
    "the decorator right inside": "3 marks",
}


def test_no_further_graph_break_or_recompilation(launch):
    parts = [f"{textwrap.dedent(text)}\ncompare({case!r}, make)" for case, text in CASES.items()]
    done = launch("\n".join([textwrap.dedent(COMPARISON), *parts]))
    assert "tensorblame:" not in done.stderr
    steps = dict(line.split(": ") for line in done.stdout.splitlines())
    assert list(steps) == list(CASES)
    assert {case: text for case, text in steps.items() if re.search("marks|optim", text)} == COUNTED


@pytest.mark.parametrize("compiled", ["step", "lambda x: step(x)"])
def test_a_compiled_decorator_starts_the_recording(launch, compiled):
    program = f"""
        graphs, kept = [], []
        step = tensorblame.step(lambda x: x.sin())
        backend = lambda graph, _: graphs.append(graph) or graph
        call = torch.compile({compiled}, backend=backend, fullgraph=True)
        for _ in range(14):
            kept.append(call(torch.ones(1 << 16)))
        print(len(graphs))
    """
    done = launch(program)
    assert done.stdout == "1\n"
    assert "held by    kept[*]" in done.stderr


def test_the_programs_own_optimizer_hooks_still_run(launch):
    program = """
        from torch.optim.optimizer import register_optimizer_step_post_hook as register

        leave_out_heap_walks()
        train, calls = trainer(), []
        register(lambda *_: calls.append("before"))
        with tensorblame.profile() as run:
            handle = register(lambda *_: calls.append("during"))
            train(), handle.remove(), train()
        train()
        print(run.report().steps, *calls)
    """
    assert launch(program).stdout == "2 before during before before\n"
