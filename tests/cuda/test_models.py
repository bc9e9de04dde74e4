"""Convolutions through cuDNN, and compiled models. Where the simulator lacks cuDNN or Triton, the
same test also runs without them, so that its own steps are known to work."""

import pytest
import torch
from torch import nn

import tensorblame
from support import MIB, device, only_problem, problems, record

pytestmark = pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS")

STEPS = 16
LOGITS = 32 * 8192 * 4


def on_hardware(*values):
    return pytest.param(*values, marks=pytest.mark.hardware)


def convolutional():
    layers = [nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 8192)).cuda()


def train(model, inputs, leaky):
    optimizer, seen = torch.optim.SGD(model.parameters(), lr=1e-3), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        logits = model(inputs)
        logits.square().mean().backward()
        optimizer.step()
        seen.append(logits.detach().clone())
        del seen[: 0 if leaky else None], logits
    torch.cuda.synchronize()


def check_leak_and_fix(model, inputs, folder):
    report = record(train, model, inputs, True, path=folder / "leaky.tbt")
    leak, found = only_problem(report), device(report, "cuda:0")
    assert (leak.holder, leak.bytes_per_step, report.steps) == ("seen[*]", LOGITS, STEPS)
    assert found.live_bytes == torch.cuda.memory_allocated()
    assert not [limit for limit in report.limits if "not reliable" in limit]
    assert problems(record(train, model, inputs, False, path=folder / "fixed.tbt")) == []
    return found


@pytest.mark.parametrize(
    ("cudnn", "benchmark"), [(False, False), on_hardware(True, False), on_hardware(True, True)]
)
def test_a_convolutional_model(tmp_path, cudnn, benchmark):
    model, images = convolutional(), torch.randn(32, 16, 24 + benchmark, 24, device="cuda")
    with torch.backends.cudnn.flags(enabled=cudnn, benchmark=benchmark):
        backend = torch._C._select_conv_backend(
            images, model[0].weight, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1
        )
        assert (backend == torch._C._ConvBackend.Cudnn) == cudnn
        found = check_leak_and_fix(model, images, tmp_path)
    in_layers = [kernel for kernel in found.kernels if kernel.module == "Sequential.*"]
    assert any(k.gpu_time_ns and "at::native" not in k.name for k in in_layers)


@pytest.mark.hardware
def test_a_convolution_that_finds_no_room_gets_a_post_mortem(tmp_path):
    """Whether it is the output or cuDNN's workspace that is refused depends on the release."""
    layer, images = nn.Conv2d(256, 256, 3).cuda(), torch.randn(8, 256, 128, 128, device="cuda")
    layer(images[:1]).sum().item()
    torch.cuda.empty_cache()
    with pytest.raises(RuntimeError), tensorblame.profile(tmp_path / "run.tbt") as run:
        spare = images.nbytes + 8 * MIB
        held = [torch.empty(torch.cuda.mem_get_info()[0] - spare, dtype=torch.uint8, device="cuda")]
        while True:
            held.append(layer(images))
    held.clear()
    assert run.report().oom.device == "cuda:0"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("backend", "mode"),
    [
        ("aot_eager", None),
        on_hardware("inductor", None),
        on_hardware("inductor", "reduce-overhead"),
    ],
)
def test_a_compiled_model(tmp_path, backend, mode):
    torch.compiler.reset()
    layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 8192))
    model = torch.compile(layers.cuda(), backend=backend, mode=mode, fullgraph=True)
    try:
        found = check_leak_and_fix(model, torch.randn(32, 64, device="cuda"), tmp_path)
    finally:
        torch.compiler.reset()
    expected = "<CUDA graph>" if mode else "triton" if backend == "inductor" else "Gelu"
    assert any(expected in kernel.name and kernel.launches for kernel in found.kernels)
