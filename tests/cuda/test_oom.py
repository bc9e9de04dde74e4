"""Each cause of running out of memory, provoked through PyTorch's allocator. Where the advice is a
change to the program or its settings, the test applies it. Sizes are given for 1 GiB, and
scaled to the device."""

import re
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from torch import nn

import tensorblame
from programs.cuda import running_out
from support import MIB, device, record, run_program
from support.failing import SCALE, TOTAL, UNIT, deep, postmortem
from tensorblame.units import size

pytestmark = [
    pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS"),
    pytest.mark.usefixtures("keep_traces"),
]


def block(mib):
    return torch.empty(mib * UNIT, dtype=torch.uint8, device="cuda")


def one_step(model, rows):
    model(torch.empty(rows * SCALE, 512, device="cuda")).mean().backward()


def test_leak():
    def program(fixed):
        model, losses = deep(3), []
        for _ in range(60):
            loss = model(torch.empty(4096 * SCALE, 512, device="cuda")).mean()
            losses.append(loss.detach() if fixed else loss)

    oom = postmortem(program, False)
    assert (oom.cause, oom.device, oom.requested_bytes) == ("leak", "cuda:0", 8 * UNIT)
    assert "held by losses[*].grad_fn" in oom.advice[0]
    program(True)


def test_validation_that_fills_the_device_within_a_few_batches():
    def program(fixed):
        model, total = deep(3), 0
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(10):
            one_step(model, 64)
            optimizer.step()
        with torch.set_grad_enabled(not fixed):
            for _ in range(20):
                total += model(torch.empty(24576 * SCALE, 512, device="cuda")).mean()

    oom = postmortem(program, False)
    assert (oom.cause, "held by total.grad_fn" in oom.advice[0]) == ("leak", True)
    program(True)


def test_a_recurrent_forward_pass_that_does_not_fit_is_no_leak():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = deep(1)

        def forward(self, state):
            for _ in range(50):
                state = self.cell(state)
            return state

    assert postmortem(lambda: one_step(Recurrent(), 16384)).cause == "capacity"


def test_batches_that_grow():
    def program():
        model = deep(4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for step in range(1, 100):
            one_step(model, 4096 * step)
            optimizer.step()

    oom = postmortem(program)
    assert oom.cause == "capacity"
    assert oom.advice[0].startswith(("Limit the size of a batch", "Keep args[0] within"))


def test_retained():
    def program(fixed):
        score = deep(16)(torch.empty(16384 * SCALE, 512, device="cuda")).mean()
        results = {"first": score.detach() if fixed else score}
        del score
        one_step(deep(16), 16384)
        return results

    oom = postmortem(program, False)
    assert oom.cause == "retained"
    freed = re.match(r"Free ([\d.]+) ([MG])iB held by results\['first'\]\.grad_fn", oom.advice[0])
    assert 500 < float(freed[1]) * (1024 if freed[2] == "G" else 1) / SCALE < 600
    program(True)


@pytest.mark.parametrize(
    ("wrap", "depth", "rows"),
    [
        (lambda model: model, 40, 16384),
        (nn.DataParallel, 40, 16384 * torch.cuda.device_count()),
        (lambda model: model, 7, 57344),
    ],
    ids=["forward", "replica", "backward"],
)
def test_capacity(wrap, depth, rows):
    oom = postmortem(lambda: one_step(wrap(deep(depth)), rows))
    assert (oom.cause, oom.batch_parts[0].name) == ("capacity", "saved activations")
    assert re.match(r"requested at test_oom\.py:\d+  model\(torch\.empty", oom.details[0])
    assert "empty_cache() will not help" in oom.advice[-1]
    assert oom.advice[0].startswith("Use a smaller batch")
    assert "%" not in " ".join(oom.advice)
    one_step(wrap(deep(depth)), rows // 2)


def test_request_too_big():
    def program(chunks):
        points = torch.empty(count, device="cuda")
        return [(part[:, None] - points[None]).amin() for part in points.chunk(chunks)]

    count = int(20_000 * SCALE**0.5)
    oom = postmortem(program, 1)
    assert (oom.cause, oom.requested_bytes) == (
        "request-too-big",
        pytest.approx(4 * count**2, abs=2 * MIB),
    )
    program(int(float(re.search(r"at least ([\d.]+) times", oom.advice[0])[1])) + 1)


@pytest.mark.simulator
def test_held_elsewhere(oracle, has_nvml):
    oracle.hold_in_other_process(0, 800 * MIB)
    oom = postmortem(lambda: [block(100), block(300)])
    assert oom.cause == "held-elsewhere"
    if has_nvml:
        assert oom.advice[0].startswith("Process 5000000 holds 800.0 MiB.")
        assert oom.advice[1].startswith("cuda:1 has more room")
    else:
        assert oom.advice[0].startswith("Run nvidia-smi while the job runs")


@pytest.mark.simulator
def test_held_by_a_process_that_a_container_hides(oracle, needs_nvml):
    oracle.hold_in_other_process(0, 800 * MIB, listed_as=None)
    oom = postmortem(lambda: [block(100), block(300)])
    assert oom.cause == "held-elsewhere"
    assert "cannot be seen from here, as in another container, hold 800.0 MiB" in oom.advice[0]


@pytest.mark.hardware
def test_held_by_a_real_process():
    holder = (
        f"import torch; x = torch.empty({200 * UNIT}, device='cuda'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], **pipes) as other:
        assert other.stdout.readline()
        oom = postmortem(lambda: [block(100), block(300)])
        other.communicate(b"\n")
    assert oom.cause == "held-elsewhere"


TELLS_CAP = hasattr(torch.cuda, "get_per_process_memory_fraction")


def test_fraction_cap():
    torch.cuda.set_per_process_memory_fraction(0.25)
    try:
        oom = postmortem(lambda: [block(200), block(200)])
        if not TELLS_CAP:
            assert (oom.cause, "memory_fraction" in oom.advice[0]) == ("unknown", True)
            return
        assert oom.cause == "fraction-cap"
        assert oom.summary.startswith(f"this process is capped at {size(TOTAL // 4)}")
        fraction = float(re.search(r"at least (\d\.\d+)", oom.advice[0])[1])
        torch.cuda.set_per_process_memory_fraction(fraction)
        assert len([block(200), block(200)]) == 2
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize(
    ("mib", "helps"), [(80 * SCALE, True), (16, False)], ids=["large", "small"]
)
def test_fragmentation_and_whether_expandable_segments_help(launch, json_report_on, mib, helps):
    report = json_report_on(running_out.fragmenting, mib, SCALE, status=1)
    assert report["oom"]["cause"] == "fragmentation"
    assert f"in blocks of at most {size(mib * MIB)}" in report["oom"]["summary"]
    advice = " ".join(report["oom"]["advice"])
    assert ("expandable_segments:True" in advice, "segments will not help" in advice) == (
        helps,
        not helps,
    )
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    launch(running_out.fragmenting, mib, SCALE, status=0 if helps else 1, **expandable)


@pytest.mark.simulator
def test_free_but_refused():
    """The host refuses to map what the device has room for."""
    import resource

    def program():
        block(1)
        with open("/proc/self/statm") as statm:
            mapped = int(statm.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 500 * MIB, limits[1]))
        try:
            block(700)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)

    limits = resource.getrlimit(resource.RLIMIT_AS)
    oom = postmortem(program)
    cause, words = ("free-but-refused", "The host had") if TELLS_CAP else ("unknown", "doctor")
    assert oom.cause == cause
    assert any(words in advice for advice in oom.advice)


@pytest.mark.simulator
def test_an_error_from_outside_the_allocator(launch, tmp_path):
    done, report = run_program(tmp_path, running_out.no_room_for_cublas, False)
    assert "CUBLAS_STATUS_ALLOC_FAILED" in done.stderr
    assert (report["oom"]["device"], report["oom"]["requested_bytes"]) == ("cuda:0", None)
    assert report["oom"]["advice"][0].startswith("Call torch.cuda.empty_cache() before this call")
    launch(running_out.no_room_for_cublas, True)


ENGINE = "{} was unable to find an engine to execute this computation"


def swallow_refusal():
    with pytest.raises(torch.cuda.OutOfMemoryError):
        block(600)


@pytest.mark.parametrize(
    "text",
    [ENGINE.format("GET"), ENGINE.format("FIND"), "Unable to find a valid cuDNN algorithm to run"],
    ids=["get", "find", "v7"],
)
def test_cudnn_hides_the_refusal_of_its_workspace(text):
    def convolve():
        output = block(700)
        swallow_refusal()
        del output
        raise RuntimeError(text)

    oom = postmortem(convolve)
    assert (oom.cause, oom.device, oom.requested_bytes) == ("capacity", "cuda:0", 600 * UNIT)


@pytest.mark.parametrize("since", ["never refused", "a tensor", "a step", "another recording"])
def test_cudnns_text_is_no_out_of_memory_unless_a_refusal_still_stands(since):
    _held = block(700)
    if since == "another recording":
        record(swallow_refusal)
    with pytest.raises(RuntimeError, match="engine"), tensorblame.profile() as run:
        if since in ("a tensor", "a step"):
            swallow_refusal()
            run.step() if since == "a step" else block(1)
        raise RuntimeError(ENGINE.format("GET"))
    assert run.report().oom is None


def test_another_processs_error_is_not_put_on_a_device_here():
    def program():
        block(20)
        raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB. GPU 0 has")

    with pytest.raises(RuntimeError), tensorblame.profile() as run:
        program()
    assert (run.report().oom.cause, run.report().oom.device) == ("unknown", None)


def test_caught_errors_are_counted_and_pin_nothing():
    def attempt(mib, watched):
        held = block(100)
        watched.append(weakref.ref(held))
        block(mib)

    def search():
        for mib in range(3000, 0, -100):
            watched = []
            try:
                attempt(mib, watched)
                break
            except torch.cuda.OutOfMemoryError:
                pass
            assert watched[0]() is None

    report = record(search)
    assert (report.oom, report.findings, report.ended) == (None, (), "finished")
    assert device(report, "cuda:0").refused_requests in (21, 22)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_error_on_another_thread():
    def program():
        thread = threading.Thread(target=block, args=(5000,))
        thread.start()
        thread.join()

    assert record(program).oom.cause == "request-too-big"


def test_install_postmortem_keeps_the_error_and_names_the_holder(launch):
    plain, done = (launch(running_out.kept_frames, 5 * UNIT, on, status=1) for on in (False, True))
    assert (
        plain.stderr[plain.stderr.index("Traceback") : plain.stderr.index(" GPU 0")] in done.stderr
    )
    assert f"OUT OF MEMORY  {size(20 * UNIT)} refused on cuda:0, in step " in done.stderr
    assert "\n  cause      leak" in done.stderr
    assert "held by    frames[*]" in done.stderr
