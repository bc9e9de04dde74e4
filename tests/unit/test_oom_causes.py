"""One classifier reads traces, snapshots and logs. The figures are made up."""

import random
from dataclasses import replace

import pytest

from tensorblame.diagnose.rules import diagnose
from tensorblame.explain.reader import read_log
from tensorblame.explain.verdict import diagnose_log
from tensorblame.job.odd_ranks import Comparison
from tensorblame.model.diagnosis import Device
from tensorblame.model.run_info import DeviceUsage, Failure, RunInfo
from tensorblame.model.sources import Sources
from tensorblame.model.trace import (
    OF_RECORDING,
    OF_SNAPSHOT,
    Frame,
    Peak,
    Refusal,
    Site,
    Trace,
    tensor_space,
)
from tensorblame.oom.budget import Budget
from tensorblame.oom.causes import classify
from tensorblame.oom.remedies import remedies
from tensorblame.oom.step import Fixed, Progress, Step

MIB, GIB = 1 << 20, 1 << 30


def message(request, total, free, allocated, cached, cap=None, processes=(), own=None):
    """All in MiB."""
    clauses = "".join(f"Process {pid} has {use}.00 MiB memory in use. " for pid, use in processes)
    if own:
        clauses += f"Including non-PyTorch memory, this process has {own}.00 MiB memory in use. "
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request}.00 MiB. GPU 0 "
        f"has a total capacity of {total}.00 MiB of which {free}.00 MiB is free. {clauses}"
        f"{f'{cap}.00 MiB allowed; ' if cap else ''}Of the allocated memory {allocated}.00 MiB is "
        f"allocated by PyTorch, and {cached}.00 MiB is reserved by PyTorch but unallocated. If "
        "reserved but unallocated memory is large try setting PYTORCH_ALLOC_CONF=\n"
    )


def from_log(text):
    return diagnose_log(read_log([text.encode()])).oom


def from_trace(request, total, free, allocated, cached, cap, processes, own, knows=OF_RECORDING):
    live, reserved, space = allocated * MIB, (allocated + cached) * MIB, tensor_space("cuda:0")
    usage = DeviceUsage(
        total * MIB,
        live,
        reserved,
        free=free * MIB,
        cap=cap and cap * MIB,
        own=own and own * MIB,
        other_processes={str(pid): use * MIB for pid, use in processes},
        knows_blocks=False,
    )
    info = RunInfo(usage_at_refusal={"cuda:0": usage}, failure=Failure("Allocation on device"))
    stack = Frame("/job/train.py", "main", 1, None)
    site = Site(stack, space, "", "", None, live, 1, 1, live, live, 0, live)
    refusals = {"cuda:0": Refusal(0, 1, request * MIB, reserved, 0)}
    peaks = {space: Peak(live, reserved, 0)}
    trace = Trace(info, "error", [site], peaks, [], [], refusals, Sources({}), [], knows)
    return diagnose(trace).oom


def figures(chance):
    total = chance.choice([1, 8, 24, 80]) * 1024
    weights = [chance.random() ** power for power in (1, 4, 6, 6, 8)]
    allocated, cached, free, other, library = (
        int(w / sum(weights) * total * 0.95) for w in weights
    )
    request = max(int(total * 1.2 * chance.random() ** 4), 1)
    cap = allocated + cached + chance.randrange(1, total // 4) if chance.random() < 0.2 else None
    own = allocated + cached + library + total // 50
    return request, total, free, allocated, cached, cap, [(7, other)] * bool(other), own


def test_equal_figures_give_equal_causes_and_first_advice_in_a_trace_and_a_log():
    chance, causes = random.Random(16), set()
    for _ in range(400):
        given = figures(chance)
        logged, recorded = from_log(message(*given)), from_trace(*given)
        assert (logged.cause, logged.summary) == (recorded.cause, recorded.summary), given
        if logged.cause != "capacity":  # for which a trace knows what the tensors are
            assert logged.advice[0] == recorded.advice[0], given
        causes.add(logged.cause)
    assert causes == {
        *("capacity", "fragmentation", "held-elsewhere"),
        *("fraction-cap", "free-but-refused", "request-too-big"),
    }


def test_a_snapshot_agrees_with_a_log_that_tells_as_little():
    chance, causes = random.Random(17), set()
    for _ in range(200):
        request, _, free, allocated, cached, *_ = figures(chance)
        given = request, allocated + cached + free, free, allocated, cached, None, [], None
        hides_cap = message(*given).replace("is free. ", "is free. And more. ")
        cause = from_trace(*given, OF_SNAPSHOT).cause
        assert cause == from_log(hides_cap).cause, given
        causes.add(cause)
    assert causes == {"capacity", "fragmentation", "request-too-big", "unknown"}


@pytest.mark.parametrize(("request_mib", "cause"), [(500, "capacity"), (9000, "request-too-big")])
def test_a_snapshot_does_not_rule_out_other_processes(request_mib, cause):
    oom = from_trace(request_mib, 4100, 100, 4000, 0, None, [], None, OF_SNAPSHOT)
    assert (oom.cause, "or others hold the rest" in oom.summary) == (cause, True)
    assert "see what else is using it" in oom.advice[0]


@pytest.mark.parametrize("path", ["", '  File "C:\\job\\train.py", line 7, in <module>\n'])
def test_a_cap_is_ruled_out_only_by_a_version_that_prints_it(path):
    recent = path + message(100, 16_000, 8000, 7000, 0, own=None)
    for text, may_be_capped in (recent, False), (recent.replace("H_ALLOC", "H_CUDA_ALLOC"), True):
        oom = from_log(text)
        assert (oom.cause, "fraction" in oom.summary) == ("free-but-refused", may_be_capped)
        assert ("set_per_process_memory_fraction" in " ".join(oom.advice)) == may_be_capped


def test_the_only_process_listed_is_this_one_if_no_other_could_be_so_large():
    oom = from_log(message(800, 80_000, 100, 69_000, 300, processes=[(41, 79_800)]))
    assert (oom.cause, "process 41: 77.9 GiB (this one, by its size)" in oom.details) == (
        "capacity",
        True,
    )
    advice = " ".join(oom.advice)
    assert "This process holds 10.3 GiB outside" in advice
    assert not any(words in advice for words in ("Process 41", "another job", "idle GPU"))


def test_a_library_that_fills_the_device_is_not_taken_for_another_job():
    oom = from_log(message(800, 80_000, 100, 9000, 300, processes=[(41, 79_800)]))
    assert (oom.cause, oom.advice[0].startswith("This process holds")) == ("held-elsewhere", True)
    assert not any(words in " ".join(oom.advice) for words in ("another job", "idle GPU"))


@pytest.mark.parametrize(
    ("request_mib", "allocated", "cached", "cause"),
    [(2000, 15_000, 100, "capacity"), (2000, 9000, 6000, "fragmentation"), (4096, 0, 0, "unknown")],
)
def test_a_message_that_does_not_say_what_is_free(request_mib, allocated, cached, cause):
    text = message(request_mib, 16_000, 0, allocated, cached).replace("CUDA", "XPU")
    oom = from_log(text.replace(" of which 0.00 MiB is free", ""))
    assert (oom.cause, "Intel Arc" in oom.advice[0]) == (cause, cause == "unknown")


def frame(file, function):
    return f'  File "/venv/site-packages/{file}", line 1, in {function}\n'


TRAINER = frame("transformers/trainer.py", "train")
EVALUATING = TRAINER + frame("transformers/trainer.py", "evaluation_loop")
MOVING = frame("torch/nn/modules/module.py", "_apply")


@pytest.mark.parametrize(
    ("before", "words"),
    [
        ("", "Free at least"),
        (TRAINER, "per_device_train_batch_size"),
        (EVALUATING, "per_device_eval_batch_size"),
        (f"{{'train_runtime': 9.1}}\n{EVALUATING}", "per_device_eval_batch_size"),
        (EVALUATING + frame("transformers/trainer_pt_utils.py", "nested_concat"), "eval_accum"),
        (frame("lightning/pytorch/loops/fit_loop.py", "run"), "accumulate_grad_batches"),
        (frame("accelerate/accelerator.py", "backward"), "Accelerator(gradient_accumulation"),
        (frame("torch/optim/adam.py", "_multi_tensor_adam"), "fused=True"),
        (MOVING, "Load a smaller model"),
        (f"Cell In[7], line 2\n{MOVING}", "If another model ran"),
        (f"Trial 0 finished with value: 0.9\n{TRAINER}", "If another model ran"),
    ],
)
def test_a_traceback_chooses_the_first_advice(before, words):
    oom = from_log(before + message(2000, 16_000, 500, 15_000, 100))
    assert (oom.cause, words in oom.advice[0]) == ("capacity", True), oom.advice


GAPS = Budget(requested=GIB, total=16 * GIB, allocated=12 * GIB, cached=3 * GIB, free=GIB // 2)
SHARED = replace(GAPS, cached=0, others={"7": 3 * GIB})
CAPPED = replace(GAPS, cached=0, free=3 * GIB, cap=12 * GIB)


@pytest.mark.parametrize(
    ("budget", "cause"),
    [(GAPS, "fragmentation"), (SHARED, "held-elsewhere"), (CAPPED, "fraction-cap")],
)
@pytest.mark.parametrize(
    "step",
    [
        Step(stage="forward", progress=Progress("layers", 3, 8, 2 * GIB, 9 * GIB)),
        Step(stage="forward", fixed=Fixed(parameters=9 * GIB, gradients=9 * GIB)),
    ],
    ids=["layers to come", "gradients to come"],
)
def test_a_cause_is_not_named_if_the_step_would_not_fit_once_it_is_cured(budget, cause, step):
    assert classify(budget).cause == cause
    assert classify(replace(budget, step=step)).cause == "capacity"


@pytest.mark.parametrize(("gib", "cause"), [(14, "fragmentation"), (15.4, "capacity")])
def test_fragmentation_needs_room_for_the_predicted_peak(gib, cause):
    assert classify(replace(GAPS, step=Step(predicted_peak=int(gib * GIB)))).cause == cause


def test_only_changes_that_fit_are_offered_when_no_batch_does():
    def actions(gib, buckets=0):
        size = gib * GIB
        fixed = Fixed(parameters=size, in_float32=size, gradients=size, optimizer_state=2 * size)
        fixed = replace(fixed, buckets=buckets * GIB)
        budget = replace(GAPS, step=Step(stage="forward", fixed=fixed))
        found = [remedy.action for remedy in remedies(budget, classify(budget))]
        return found[: found.index("smaller-batch-useless")]

    assert actions(5) == ["lighter-optimizer", "halve-precision", "train-fewer", "shard"]
    assert actions(10) == ["train-fewer", "shard"]
    assert actions(20) == ["shard"]
    assert actions(3.3, buckets=3.3)[:2] == ["view-buckets", "lighter-optimizer"]
    assert "view-buckets" not in actions(5, buckets=5)


def test_a_rank_that_peaks_far_below_the_rest_stands_out_unless_it_ended_early():
    def rank(mib, steps):
        failed = diagnose_log(read_log([b""]))
        return replace(failed, steps=steps, devices=(Device("cuda:0", mib * MIB, 0),))

    ranks = dict(enumerate([rank(900, 20)] * 3 + [rank(300, 20), rank(300, 1)]))
    comparison = Comparison(ranks, [], by_steps=True)
    codes = [[found.code for found in comparison.differences(number)] for number in ranks]
    assert codes == [[], [], [], ["peak"], ["steps"]]
