"""Jobs that use torch.compile."""

import contextlib
import functools
import types

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.optim.optimizer import register_optimizer_step_post_hook as register

import tensorblame
from programs import main
from programs.jobs import leave_out_heap_walks, trainer
from tensorblame.session.ownership import Owner, session


class Descent(torch.optim.Optimizer):
    """Unlike PyTorch's own optimizers, it asks for no graph break."""

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.01)


def observe(make, run, step, first, second):
    torch.compiler.reset()
    counters.clear()
    torch.manual_seed(0)
    graphs, model, batch = [], nn.Linear(4, 4, bias=False), torch.ones(4)

    def backend(graph, _):
        graphs.append([node.op for node in graph.graph.nodes])
        return graph

    def backward():
        model(batch).square().sum().backward()

    job = types.SimpleNamespace(model=model, batch=batch, backward=backward, run=run, step=step)
    job.compile = functools.partial(torch.compile, backend=backend)
    call = make(job)
    for block in (first, second, contextlib.nullcontext()):
        with block:
            for _ in range(3):
                call()
    return graphs, dict(counters["graph_break"]), model.weight.tolist()


def compare(case, make):
    """Recording begins before the first call, and then again once all has been compiled."""
    nothing, run = contextlib.nullcontext(), tensorblame.profile()
    unmarked = types.SimpleNamespace(step=lambda: None)
    plain = observe(make, unmarked, lambda function: function, nothing, nothing)
    assert plain[0]
    for blocks in ((run, nothing), (nothing, run)):
        recorded = observe(make, run, tensorblame.step, *blocks)
        assert recorded == plain, (case, recorded, plain)
    print(f"{case}: {run.report().steps} {run.report().step_source}")


def whole_step(job):
    optimizer = torch.optim.SGD(job.model.parameters(), lr=0.01)
    return job.compile(lambda: (job.backward(), optimizer.step(), optimizer.zero_grad()))


def optimizer_step(job):
    step = job.compile(torch.optim.Adam(job.model.parameters()).step)
    return lambda: (job.backward(), step())


def optimizer_in_a_full_graph(job):
    optimizer = Descent(job.model.parameters(), {})
    step = job.compile(lambda: optimizer.step(), fullgraph=True)
    return lambda: (job.backward(), step())


def marks_outside(job):
    forward = job.compile(job.model, fullgraph=True)
    return lambda: (forward(job.batch), job.run.step())


def decorator_outside(job):
    forward = job.step(job.compile(lambda x: job.model(x).sin(), fullgraph=True))
    return lambda: forward(job.batch)


def decorator_right_inside(job):
    forward = job.compile(job.step(lambda x: job.model(x).sin()), fullgraph=True)
    return lambda: forward(job.batch)


def both_deep_inside(job):
    inner, run = job.step(lambda x: job.model(x).sin()), job.run

    def outer(x):
        y = inner(x.cos())
        run.step()
        return y.exp()

    forward = job.compile(outer, fullgraph=True)
    return lambda: forward(job.batch)


CASES = {
    "a whole step": whole_step,
    "an optimizer's step": optimizer_step,
    "an optimizer in a full graph": optimizer_in_a_full_graph,
    "marks outside": marks_outside,
    "the decorator outside": decorator_outside,
    "the decorator right inside": decorator_right_inside,
    "both deep inside": both_deep_inside,
}


def compare_all():
    session.reserve(Owner.PROFILE)
    leave_out_heap_walks()
    for case, make in CASES.items():
        compare(case, make)


def compiled_decorator(is_wrapped):
    def backend(graph, _):
        graphs.append(graph)
        return graph

    global kept  # for the report at exit
    graphs, kept = [], []
    step = tensorblame.step(lambda x: x.sin())
    call = torch.compile(
        (lambda x: step(x)) if is_wrapped else step, backend=backend, fullgraph=True
    )
    for _ in range(14):
        kept.append(call(torch.ones(1 << 16)))
    print(len(graphs))


def own_optimizer_hooks():
    leave_out_heap_walks()
    train, calls = trainer(), []
    register(lambda *_: calls.append("before"))
    with tensorblame.profile() as run:
        handle = register(lambda *_: calls.append("during"))
        train()
        handle.remove()
        train()
    train()
    print(run.report().steps, *calls)


if __name__ == "__main__":
    main(globals())
