"""The heap walk, through holders()."""

import asyncio
import collections
import functools
import gc
import random
import re
import threading
import types
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import tensorblame
from programs.leaks import SHOWS_WHAT_HOOKS_SAVE
from support import only_problem, record
from tensorblame.analysis.holders.paths import paths_of
from tensorblame.record.origins import apply_origin_rules
from tensorblame.record.scan.heap import scan_once

SIZE = 123_456


def marked():
    return torch.zeros(SIZE, dtype=torch.uint8)


def paths_to_marked():
    apply_origin_rules()
    paths = paths_of(scan_once())
    return [path.name() for path in paths if SIZE <= path.leaf.block_bytes < SIZE + 100]


class Slotted:
    __slots__ = ("slot",)

    def method(self):
        pass


class Plain:
    pass


class Wrapper(torch.Tensor):
    """A subclass with no storage of its own, as DTensor is."""

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise AssertionError("the scan dispatched an operation")


class Stash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, how):
        if how == "attribute":
            ctx.extra = marked()
        else:
            ctx.save_for_backward(marked())
        return x * 2


def having(item, **attributes):
    for name, value in attributes.items():
        setattr(item, name, value)
    return item


def closure(captured):
    return lambda *_: captured


def with_default(value):
    return lambda first, second=2, memo=value, *rest: None


def with_keyword_default(value):
    return lambda *, memo=value: None


def started(value):
    def generate(held):
        yield

    generator = generate(value)
    next(generator)
    return generator


async def waiting(argument):
    await asyncio.sleep(0)


def leaf():
    return torch.ones(1, requires_grad=True)


def with_tensor_hook():
    tensor = leaf()
    tensor.register_hook(closure(marked()))
    return tensor


def wrapped():
    return having(torch.Tensor._make_wrapper_subclass(Wrapper, (2,)), _local_tensor=marked())


def class_attribute():
    return type("Registry", (), {"shared": marked()})()


HOLDERS = [
    (lambda: {"a": [None, marked()]}, "thing['a'][1]"),
    (lambda: {marked(): 1}, "thing.keys()[*]"),
    (lambda: {marked()}, "thing[*]"),
    (lambda: collections.deque([marked()]), "thing[*]"),
    (lambda: having(Slotted(), slot=marked()).method, "thing.__self__.slot"),
    (lambda: having(Plain(), inner=having(Plain(), x=marked())), "thing.inner.x"),
    (lambda: types.SimpleNamespace(x=marked()), "thing.x"),
    (class_attribute, "thing.__class__.shared"),
    (lambda: closure(marked()), "thing.<closure>.captured"),
    (lambda: with_default(marked()), "thing.<default>.memo"),
    (lambda: with_keyword_default([marked()]), "thing.<default>.memo[0]"),
    (lambda: functools.partial(print, marked()), "thing.args[0]"),
    (lambda: started(marked()), "thing.<generator generate>.held"),
    (lambda: waiting(marked()), "thing.<coroutine waiting>.argument"),
    (lambda: iter([marked()]), "thing.<list>[0]"),
    (lambda: marked()[:1], "thing"),
    (lambda: marked().numpy()[:1], "thing.base.base"),
    (lambda: marked().untyped_storage(), "thing"),
    (lambda: leaf().expand(SIZE).mul(marked()).sum(), "thing.grad_fn"),
    (lambda: Stash.apply(leaf(), "attribute"), "thing.grad_fn.extra"),
    (lambda: Stash.apply(leaf(), "saved"), "thing.grad_fn"),
    (with_tensor_hook, "thing._backward_hooks[].<closure>.captured"),
    (wrapped, "thing._local_tensor"),
    (lambda: nn.ModuleDict({"a": having(nn.ReLU(), memo=marked())}), "thing.a.memo"),
]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(("make", "path"), HOLDERS, ids=[path for _, path in HOLDERS])
def test_path(make, path):
    gc.collect()
    thing = make()
    (found,) = paths_to_marked()
    # A hook's key is a counter of the whole process.
    assert re.sub(r"(?<=_hooks\[)\d+", "", found) == path
    del thing


def test_thread_locals_and_other_threads_frames():
    local, ready, done = threading.local(), threading.Event(), threading.Event()

    def work():
        in_frame = marked()  # noqa: F841
        local.value = marked()
        ready.set()
        done.wait()

    thread = threading.Thread(target=work)
    thread.start()
    ready.wait()
    found = sorted(paths_to_marked())
    done.set()
    thread.join()
    assert found[0] == "in_frame"
    assert found[1].startswith("local.") and found[1].endswith("['value']")


def test_a_node_hook_has_no_variable_but_is_found():
    output = leaf() * 2
    output.grad_fn.register_hook(closure(marked()))
    (found,) = paths_to_marked()
    assert found.endswith(".<closure>.captured")


def test_a_checkpoint_is_followed_without_running_it():
    calls = []

    def segment(x, extra):
        calls.append(1)
        return x.sin() * extra[0]

    output = checkpoint(segment, leaf(), marked(), use_reentrant=False)
    (found,) = paths_to_marked()
    # Where PyTorch hides the hook, the path begins at it and names no variable.
    start = "output.grad_fn.unpack_hook" if SHOWS_WHAT_HOOKS_SAVE else "<_checkpoint_hook."
    assert found.startswith(start)
    assert (calls, output.shape) == ([1], (1,))


def test_frozen_objects_are_seen():
    frozen = [marked()]
    gc.freeze()
    try:
        assert paths_to_marked() == ["frozen[0]"]
    finally:
        gc.unfreeze()
    del frozen


def test_a_model_its_optimizer_and_an_output_are_told_apart():
    model = nn.Sequential(nn.Sequential(nn.Linear(1000, 1000, bias=False)), nn.Tanh())
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1000)).sum().backward()
    optimizer.step()
    score = model(torch.ones(500, 1000)).sum()
    found = {holder.holder: holder for holder in tensorblame.holders()}
    assert found["model"].bytes == 8_000_000
    assert found["optimizer"].bytes == 8_000_004
    assert (found["score.grad_fn"].bytes, found["score.grad_fn"].freed_bytes) == (4_000_004,) * 2
    assert found["model"].also_held_by[0].startswith("optimizer.")
    assert "7.6 MiB  cpu     model  (a local of" in repr(tensorblame.holders())
    del score


def test_a_scan_runs_no_user_code_and_changes_nothing():
    class Nosy(dict):
        def fail(self, *_):
            raise AssertionError("the scan ran user code")

        __getattribute__ = __len__ = __iter__ = __repr__ = __eq__ = __sizeof__ = fail
        __hash__ = object.__hash__

    class Ring:
        pass

    nosy = Nosy(key=marked())
    base = leaf() * torch.ones(4)
    stale_views = base.unbind()
    base.mul_(2)
    gc.disable()
    try:
        ring = Ring()
        ring.itself = ring
        garbage, short_lived = weakref.ref(ring), torch.ones(3)
        watched = weakref.ref(short_lived)
        del ring
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert paths_to_marked() == ["nosy['key']"]
        del short_lived
        assert (garbage() is not None, watched(), gc.isenabled()) == (True, None, False)
    finally:
        gc.enable()
    del nosy, stale_views


def test_long_chains_do_not_overflow_the_stack():
    nested = [marked()]
    for _ in range(200_000):
        nested = [nested]
    (found,) = paths_to_marked()
    assert found.startswith("nested[0][0]")


def random_graph(generator, sizes):
    """Twelve containers that refer to later ones and to tensors, and a few roots."""
    tensors = [torch.zeros(size, dtype=torch.uint8) for size in sizes]
    pool = [*tensors, *(tensor[1:] for tensor in tensors[:3])]
    for _ in range(12):
        items = generator.sample(pool, 2)
        shapes = [
            list(items),
            {"x": items[0], "y": items[1]},
            having(Plain(), left=items[0], right=items[1]),
            closure(items[0]),
        ]
        pool.append(generator.choice(shapes))
    roots = Plain()
    roots.a, roots.b, roots.c, roots.d = generator.sample(pool[-8:], 4)
    return roots, [StorageWeakRef(t.untyped_storage()) for t in tensors]


@pytest.mark.parametrize("seed", range(25))
def test_dropping_a_reference_frees_the_reported_bytes(seed):
    generator = random.Random(seed)
    sizes = [generator.randrange(1 << 20, 1 << 21) for _ in range(10)]
    roots, storages = random_graph(generator, sizes)
    apply_origin_rules()

    def live_bytes():
        return sum(size for size, ref in zip(sizes, storages, strict=True) if not ref.expired())

    paths = [path for path in paths_of(scan_once()) if path.name().startswith("roots")]
    assert sum(path.leaf.block_bytes for path in paths) == live_bytes()
    attributes = [path for path in paths if re.fullmatch(r"roots\.[abcd]", path.name())]
    chosen, before = generator.choice(attributes), live_bytes()
    delattr(roots, chosen.name().removeprefix("roots."))
    assert before - live_bytes() == chosen.leaf.freed_bytes


def test_the_statement_that_registers_a_hook_is_shown():
    def program():
        weight, unrelated = leaf(), leaf()
        unrelated.register_hook(print)
        for _ in range(12):
            mask = torch.ones(1 << 18)
            weight.register_hook(lambda grad, mask=mask: grad * mask[0])

    finding = only_problem(record(program))
    assert finding.holder == "weight._backward_hooks[*].<default>.mask"
    assert finding.stored_at.source.startswith("weight.register_hook(lambda grad, mask=mask")
