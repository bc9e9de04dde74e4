"""Each block has the shape of the tensor that it was made for."""

import functools
import gc
import random
from collections import Counter
from math import prod

import pytest
import torch

from programs import peaks
from support import MIB, record, stop_scanning, traced
from tensorblame.extension import core
from tensorblame.formats.tbt.header import read_header
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model.shapes import Shape
from tensorblame.model.trace import tensor_space

CPU = tensor_space("cpu")


def at_peak(trace):
    """Without the tensors that are older than the recording."""
    shapes = Counter()
    for site, lots in trace.lots.items():
        for lot in lots if trace.sites[site].stack.function else ():
            shapes[lot.shape] += lot.at_peak
    return +shapes


def shape_of(tensor):
    return Shape(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))


@pytest.mark.filterwarnings("ignore:.*support is experimental")
def test_every_dtype_has_pytorchs_name():
    dtypes = {kind for kind in vars(torch).values() if isinstance(kind, torch.dtype)}
    dtypes = [kind for kind in dtypes if not str(kind).startswith("torch.q")]
    kept = []
    trace = traced(lambda: kept.extend(torch.empty(3, 50, dtype=kind) for kind in dtypes))
    assert at_peak(trace) == Counter(map(shape_of, kept))


def test_tensors_that_are_made_strided_or_resized_have_their_shapes():
    source, index, kept = torch.ones(6, 7, dtype=torch.float64), torch.tensor([1, 2, 3]), []

    def make():
        kept.append(torch.empty([2] * 8, dtype=torch.int8))
        kept.append(torch.empty_strided((4, 9), (1, 4)))
        kept.append(source.index_select(0, index))  # made empty, and then resized
        kept.append(torch.neg(source, out=source.new_empty(0)))
        kept.append(torch.empty(0, dtype=torch.int16).resize_(11, 13))

    assert at_peak(traced(make)) == Counter(map(shape_of, kept))


def test_a_shape_that_is_not_known_is_not_borrowed_from_a_block_of_the_same_size():
    kept = []

    def make():
        for how in (lambda: torch.empty(4, 128), lambda: torch.UntypedStorage(2048)) * 2:
            kept.append(how())
        kept.append(torch.empty([2] * 9))

    assert at_peak(traced(make)) == {Shape("float32", (4, 128)): 2, None: 3}


def test_scalars_have_no_shape_and_no_count_but_all_their_bytes():
    kept = []
    report = record(lambda: kept.extend(torch.empty(shape) for shape in [(), (), (50, 50)]))
    rows = [row for row in peaks.peak_of(report, "cpu").tensors if row.file == __file__]
    assert [(r.bytes, r.count, r.shape) for r in rows] == [(10_000, 1, (50, 50)), (8, None, None)]


def varying(steps, spike_step):
    """All come from one line, and tensors of one size have several shapes."""
    stop_scanning()
    draw, kept = random.Random(0), []
    for step in range(steps):
        shapes = [(draw.randrange(5, 200), draw.randrange(5, 200)) for _ in range(20)]
        shapes += [(1000, 600), (600, 1000), (600, 1000)] * (step == spike_step)
        kept[:] = (torch.empty(shape, dtype=torch.uint8) for shape in shapes)
        kept.clear()
        core.mark_step()


@pytest.mark.parametrize("spike_step", [3, 2990])
def test_the_peaks_shapes_outlast_the_cap_and_tens_of_thousands_of_others(tmp_path, spike_step):
    gc.collect()
    path = tmp_path / "run.tbt"
    traced(lambda: varying(3000, spike_step), path=path, cap=MIB // 2)
    with open(path) as file:
        assert read_header(file.fileno(), "").generation > 2
    trace = read_trace(str(path), "peak step")
    shapes, blocks = at_peak(trace), trace.blocks[CPU]
    assert (shapes[Shape("uint8", (1000, 600))], shapes[Shape("uint8", (600, 1000))]) == (1, 2)
    assert shapes.total() == 23 and None not in shapes
    assert (
        Counter(filter(None, map(blocks.shape_of, blocks.live_after(blocks.peak()[0])))) == shapes
    )
    latest = read_trace(str(path), "latest").blocks[CPU]
    born = [block for block, moment in enumerate(latest.born) if moment >= 0]
    assert born and all(prod(latest.shape_of(one).sizes) == latest.size[one] for one in born)


def test_a_steady_job_writes_each_shape_once(tmp_path):
    def bytes_for(shape):
        def churn():
            stop_scanning()
            for _ in range(20_000):
                torch.empty(shape)

        traced(churn, path=tmp_path / f"{len(shape)}.tbt")
        return (tmp_path / f"{len(shape)}.tbt").stat().st_size

    # Each further dimension would take a byte for each block.
    assert bytes_for([2] * 8) - bytes_for([256]) < 20_000 * 7 / 2


def test_like_layers_share_a_row():
    peaks.check_layers_are_folded("cpu")


class GPT2LMBlock(torch.nn.Module):
    """Its name is shaped like a token, and it calls a module that is not its child."""

    activation = torch.nn.Tanh()

    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 1024)

    def forward(self, x):
        return self.activation(self.up(x * 2))[:, :8]


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (GPT2LMBlock, "GPT2LMBlock.<Tanh>"),
        (lambda: torch.nn.Sequential(GPT2LMBlock(), GPT2LMBlock()), "Sequential.*.<Tanh>"),
    ],
)
def test_a_module_that_is_no_child_stands_under_its_caller(make, path):
    model = make()
    diagnosis = record(lambda: [model(torch.ones(256, 8)) for _ in range(4)])
    assert peaks.peak_of(diagnosis, "cpu").tensors[0].module == path


def test_a_layer_that_outlives_its_model_keeps_its_path():
    def program():
        model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(8, 512)))
        model[0].forward = functools.partial(model[0].forward)  # as checkpointing does
        for _ in range(4):
            model(torch.ones(256, 8))

    assert peaks.peak_of(record(program), "cpu").tensors[0].module == "Sequential.0.0"


def test_what_backward_makes_has_the_module_and_line_of_the_forward_pass():
    peaks.check_backward_is_named("cpu")


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_has_one_layers_activations(reentrant):
    peaks.check_checkpointing("cpu", reentrant)


def test_an_evaluation_has_temporaries_and_no_saved_activations():
    model, ids = peaks.Net().eval(), torch.ones(peaks.BATCH, peaks.TOKENS, dtype=torch.long)

    @torch.no_grad()
    def evaluate():
        for _ in range(12):
            output = model(ids)
        return output

    peak = peaks.peak_of(record(evaluate), "cpu")
    assert (peak.tensors[0].shape, peak.tensors[0].category) == (peaks.HIDDEN_SHAPE, "temporaries")
    assert "saved activations" not in peak.categories


@pytest.mark.parametrize("with_closure", [False, True])
def test_an_optimizers_temporaries_are_told_from_its_state_and_from_its_closure(with_closure):
    weight = torch.nn.Parameter(torch.ones(512, 1024))
    optimizer = torch.optim.Adam([weight], foreach=True)
    kept = []

    def loss():
        optimizer.zero_grad()
        kept[:] = [torch.ones(256, 256)]
        weight.sum().backward()

    def train():
        for _ in range(12):
            optimizer.step(loss if with_closure else loss())

    categories = peaks.peak_of(record(train), "cpu").categories
    assert categories["optimizer temporaries"] == pytest.approx(weight.nbytes, abs=64)
    assert categories["optimizer state"] == pytest.approx(2 * weight.nbytes, abs=64)


def test_the_text_of_a_healthy_run_names_its_largest_tensors():
    model = peaks.Net()
    text = str(record(lambda: [peaks.train(model, "cpu") for _ in range(4)]))
    assert text.startswith("OK")
    assert "9.0 MiB in 3 x float32 [384, 2048]: saved activations" in text
    assert "Net.layers.*.up at peaks.py:" in text
