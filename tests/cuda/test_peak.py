"""The tensors at a GPU's peak, and at a refusal."""

import pytest
import torch
from torch import nn

from programs import peaks
from tensorblame.analysis.composition import GROW_WITH_BATCH
from tensorblame.analysis.run_index import RunIndex
from tensorblame.model.shapes import Input, Shape
from tensorblame.record.recording import Recording
from tensorblame.session.ownership import Owner, session


def test_like_layers_share_a_row():
    peaks.check_layers_are_folded("cuda")


def test_autograds_own_thread_has_the_module_and_line_of_the_forward_pass():
    peaks.check_backward_is_named("cuda")


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_has_one_layers_activations(reentrant):
    peaks.check_checkpointing("cuda", reentrant)


def test_replicas_go_by_their_originals_in_both_passes(two_devices):
    model = nn.DataParallel(peaks.Net().cuda(), device_ids=[0, 1])
    trace = peaks.traced(lambda: peaks.train(model, "cuda"))
    rows = RunIndex(trace).composer.at_peak("cuda:1").tensors
    row = next(row for row in rows if row.category == "saved activations")
    assert (row.module, row.count) == ("DataParallel.module.layers.*.up", peaks.LAYERS)
    assert (row.shape, row.model_line) == ((peaks.HIDDEN_SHAPE[0] // 2, peaks.HIDDEN), None)
    in_backward = {s.module for s in trace.sites if s.forward and s.space.device == "cuda:1"}
    assert {f"DataParallel.module.layers.{n}.down" for n in range(peaks.LAYERS)} <= in_backward


def test_a_compiled_model_goes_by_its_own_name_in_both_passes():
    model = torch.compile(peaks.Net().cuda(), backend="aot_eager")
    peaks.train(model, "cuda")
    trace = peaks.traced(lambda: peaks.train(model, "cuda"))
    rows = RunIndex(trace).composer.at_peak("cuda:0").tensors
    row = next(row for row in rows if row.category == "saved activations")
    assert (row.module, row.bytes) == ("Net", peaks.LAYERS * peaks.HIDDEN_BYTES)
    assert row.shape[-1] == peaks.HIDDEN
    assert {site.module for site in trace.sites if site.forward} - {""} == {"Net"}


class TwoWide(nn.Module):
    """Each layer's output takes 64 KiB a row."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 16384), nn.Linear(8, 16384)

    def forward(self, x, **ignored):
        return self.first(x) * self.second(x)


def rows_for(share):
    return int(torch.cuda.mem_get_info()[0] * share) >> 16


def failing(program):
    recording = session.start(Owner.PROFILE, Recording())
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError) as raised:
            program()
    finally:
        trace = recording.stop(raised.value)
    return trace


@pytest.mark.parametrize("has_grad", [True, False])
def test_a_first_forward_pass_that_fails_holds_only_what_grows_with_the_batch(has_grad):
    model, rows = TwoWide().cuda(), rows_for(0.6)
    with torch.set_grad_enabled(has_grad):
        trace = failing(lambda: model(torch.ones(rows, 8, device="cuda")))
    found = RunIndex(trace).composer.at_refusal("cuda:0")
    assert trace.refusals["cuda:0"].shape == Shape("float32", (rows, 16384))
    assert (found.tensors[0].shape, found.tensors[0].module) == ((rows, 16384), "TwoWide.first")
    assert found.tensors[0].category in GROW_WITH_BATCH
    assert [row.shape for row in found.tensors if row.category == "inputs"] == [(rows, 8)]
    assert trace.info.call_at_refusal.has_grad == has_grad


def test_the_failed_call_is_set_beside_the_largest_before_it():
    model, loss, rows = TwoWide().cuda(), nn.MSELoss(), rows_for(1.1)
    optimizer = torch.optim.SGD(model.parameters())
    extras = dict(crop_mask=torch.ones(3, dtype=torch.bool))  # noqa: C408
    extras["".join(["mar", "guerite"])] = torch.ones(())  # data, which no source spells

    def program():
        for count in (4, 32, 8):
            output = model(torch.ones(count, 8, device="cuda"))
            loss(output, torch.zeros_like(output)).backward()
            optimizer.step()
        with torch.no_grad():
            model.eval()(x=torch.ones(rows, 8, device="cuda"), extras=extras)

    call = failing(program).info.call_at_refusal
    assert call.inputs == [
        Input("x", "float32", [rows, 8]),
        Input("extras['crop_mask']", "bool", [3]),
        Input("extras[*]", "float32", []),
    ]
    assert (call.has_grad, call.is_training) == (False, False)
    assert call.largest_earlier == [Input("args[0]", "float32", [32, 8])]
