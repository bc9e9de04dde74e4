"""Jobs that need a process in which CUDA has not started."""

import contextlib
import os

import torch

import tensorblame
from programs import main


def with_torch_profiler():
    def kernels_seen():
        with torch.profiler.profile() as profiler:
            torch.ones(5, device="cuda").tanh()
            torch.cuda.synchronize()
        return sum("elementwise_kernel" in event.name for event in profiler.events())

    kept = []
    with tensorblame.profile() as run:
        for _ in range(15):
            kept.append(torch.ones(1 << 20, device="cuda"))
        during = kernels_seen()
    with tensorblame.profile():
        torch.ones(5, device="cuda")
    print(run.report().findings[0].holder, during, kernels_seen())


def hides_the_devices_late():
    torch.ones(3).sum()
    assert not torch.cuda.is_initialized()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert not torch.cuda.is_available()


def on_one_device(index):
    torch.cuda.set_device(index)
    with contextlib.suppress(RuntimeError), tensorblame.profile() as run:
        for _ in range(7):
            torch.ones(9, device="cuda")
            run.step()
        with contextlib.suppress(RuntimeError):
            torch.empty(1 << 50, device="cuda")
        tensorblame.holders()
        raise RuntimeError("CUDA error: out of memory")
    print(run.report().oom.device, torch.cuda.current_device())
    print(torch._C._cuda_hasPrimaryContext(1 - index))


if __name__ == "__main__":
    main(globals())
