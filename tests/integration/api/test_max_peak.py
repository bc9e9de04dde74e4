"""assert_max_peak()."""

import contextlib
import itertools
import re
from dataclasses import replace

import pytest
import torch

import tensorblame
from support import MIB, traced
from tensorblame.analysis import budget
from tensorblame.model.trace import Peak, tensor_space
from tensorblame.testing import assert_max_peak


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        assert_max_peak(*arguments, **options)
    return " ".join(str(raised.value).split())


def spike():
    torch.ones(MIB)


def test_the_limit_is_exact_and_a_pass_is_silent(capfd):
    assert_max_peak(spike, "4MiB", count_existing=False)
    assert capfd.readouterr() == ("", "")
    message = failure(spike, 4 * MIB - 1, count_existing=False)
    assert message.startswith(
        "OVER BUDGET tensors on cpu rise by 4.0 MiB, 1 B more than the 4.0 MiB"
    )
    assert "torch.ones(MIB)" in message


def test_existing_tensors_count_and_the_message_says_what_was_at_the_peak():
    model = torch.nn.Linear(4096, 4096, bias=False)
    message = failure(lambda: model(torch.ones(1, 4096)).sum().backward(), "100MiB", steps=1)
    for category in ("parameters", "gradients"):  # other tests may have left some
        assert float(re.search(rf"{category} ([\d.]+) MiB", message)[1]) >= 64
    assert "float32 [4096, 4096]" in message
    assert "were there before the first step, and count" in message


@pytest.mark.parametrize("sizes", [(MIB, 1, 1), (1, 1, MIB)])
def test_every_step_counts(sizes):
    size = itertools.cycle(sizes)
    assert "rise by 4.0 MiB" in failure(lambda: torch.ones(next(size)), MIB, count_existing=False)


def test_what_cannot_be_judged_fails(monkeypatch):
    def refused():
        spike()
        with contextlib.suppress(RuntimeError):
            torch.empty(1 << 50)

    assert "allocated no tensor" in failure(lambda: torch.ones(MIB, device="meta"), "1TiB")
    assert "was refused" in failure(refused, "1TiB", steps=1)
    monkeypatch.setattr("tensorblame.record.attachment.adopt_cpu_tensors", lambda budget: False)
    message = failure(spike, "1TiB", steps=1)
    assert message.startswith("It is unknown whether the peak stays within 1.0 TiB. Not all CPU")


def test_what_is_left_on_a_gpu_does_not_hide_the_cpu():
    trace = traced(spike)
    trace = replace(trace, peaks=trace.peaks | {tensor_space("cuda:0"): Peak(512, 0, 0)})
    usage = budget.fullest(trace, counts_earlier=False)
    assert (usage.device, usage.bytes) == ("cpu", 4 * MIB)


def test_misuse_is_an_error_and_the_steps_own_error_passes_through():
    for limit in ("2", "lots", "-1GiB", "0GiB", 0, 2.5, True, None):
        with pytest.raises(tensorblame.TensorblameError, match='a size such as "2GiB"'):
            assert_max_peak(spike, limit)
    with pytest.raises(tensorblame.TensorblameError, match="at least 1 step"):
        assert_max_peak(spike, MIB, steps=0)
    with pytest.raises(tensorblame.TensorblameError, match="needs a plain function"):
        assert_max_peak(None, MIB)
    with pytest.raises(ZeroDivisionError):
        assert_max_peak(lambda: 1 / 0, MIB)
    assert_max_peak(spike, "1TiB", steps=1)  # that recording has ended
