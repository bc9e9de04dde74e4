"""Each of PyTorch's CUDA allocators: its tensors, its accounts, its graphs and its refusals."""

import ctypes
import functools
import json
import os
import subprocess

import pytest
import torch

from support import MIB, PROGRAMS, device, only_problem, python, record, traced
from tensorblame.model.trace import Pool, Space
from tensorblame.record.cuda import device_usage
from tensorblame.record.torch_api import gpu as torch_gpu

JOBS = PROGRAMS / "cuda"
CACHING = {
    "default": {},
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}
SETTINGS = CACHING | {
    "uncached": {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    "pluggable": {},
    "pluggable-arena": {},
}

every_allocator = pytest.mark.parametrize("name", SETTINGS)
can_switch_off = pytest.mark.skipif(
    not hasattr(torch.cuda.memory, "caching_allocator_enable"), reason="this PyTorch cannot"
)


@pytest.fixture(scope="module")
def plug(tmp_path_factory):
    library = tmp_path_factory.mktemp("plug") / "plugged.so"
    compiler = os.environ.get("CXX", "c++")
    flags = ["-std=c++17", "-shared", "-fPIC"]
    subprocess.run([compiler, *flags, "-o", library, JOBS / "plugged.cpp"], check=True)
    return library


@pytest.fixture(scope="module")
def job(tmp_path_factory, launcher, plug):
    @functools.cache
    def run(name):
        folder, program = tmp_path_factory.mktemp(name), (JOBS / "allocator_job.py", name, plug)
        if name == "async":  # importing torch chooses the back end
            done = python(*program, cwd=folder, env=os.environ | SETTINGS[name])
        else:
            done = launcher.run(folder, *program, **SETTINGS[name])
        assert done.returncode == 0, done.stderr
        (folder / "figures.json").write_text(done.stdout)
        return json.loads(done.stdout)

    return run


def doubts(limits):
    return [limit for limit in limits if "not reliable" in limit or "gave up" in limit]


@every_allocator
def test_a_leak_has_its_holder_and_line(job, name):
    report = job(name)["leak"]
    assert (report["error"], doubts(report["limits"])) == (None, [])
    (leak,) = [finding for finding in report["findings"] if finding["severity"] == "problem"]
    assert (leak["holder"], leak["bytes_per_step"]) == ("kept[*]", 4 * MIB)
    assert leak["allocated_at"][0]["source"].startswith("kept.append(")


@every_allocator
def test_the_sums_close(job, name):
    report = job(name)["leak"]
    for found in report["devices"][: len(report["used"])]:
        end, peak = found["accounts_at_end"], found["accounts_at_peak"]
        assert (end["live"], end["unexplained"]) == (found["live_bytes"], 0)
        assert end["live"] == end["held"] + end["pytorch_own"]
        assert end["cached"] >= 0
        if name != "pluggable-arena":  # its tensors are in no segment
            assert (peak["live"], peak["cached"] >= 0) == (found["peak_bytes"], True)
    assert report["devices"][0]["accounts_at_end"]["outside_pytorch"] >= 6 * MIB


@every_allocator
def test_nvml_agrees_with_cuda_on_what_is_used(job, name, needs_nvml):
    report = job(name)["leak"]
    for found, used in zip(report["devices"], report["used"], strict=False):
        end = found["accounts_at_end"]
        assert end["used"] == pytest.approx(used, abs=32 * MIB)
        if end["context"] is None:
            pytest.skip("NVML's list does not show which entry is this process")
        assert 0 < end["context"] <= end["used"] - end["reserved"] - end["outside_pytorch"]


@every_allocator
def test_driver_events_and_the_context_equal_the_simulators(job, name, has_nvml):
    report = job(name)["leak"]
    if "simulator's" not in report:
        pytest.skip("a real driver keeps no such counts")
    assert report["ours"] == report["simulator's"]
    assert all(counts[0] and counts[-1] for counts in report["ours"])
    assert report["limits"] == []
    for index, used in enumerate(report["used"]):
        end = report["devices"][index]["accounts_at_end"]
        known = (used, 16 * MIB, 100 * MIB if index == 0 else 0)
        from_nvml = (end["used"], end["context"], end["other_processes"])
        assert from_nvml == (known if has_nvml else (None, None, None))


@pytest.mark.parametrize("name", CACHING)
def test_replays_of_a_graph_are_timed_and_a_leak_beside_them_is_named(job, name):
    report = job(name)["graph"]
    assert (report["error"], doubts(report["limits"])) == (None, [])
    leak = report["findings"][0]
    assert (leak["holder"], leak["bytes_per_step"]) == ("outputs[*]", 4 * MIB)
    kernels = report["devices"][0]["kernels"]
    replayed = [k for k in kernels if k["launched_at"]["source"] == "graph.replay()"]
    assert [k["launches"] for k in replayed if k["name"] == "<CUDA graph>"] == [20]
    for function in ("sin_kernel", "cos_kernel"):
        assert any(function in k["name"] and k["gpu_time_ns"] for k in replayed)
    assert not [k for k in kernels if k["launched_at"]["source"].startswith("result =")]


@every_allocator
def test_running_out_names_the_request_and_the_holder(job, name):
    report = job(name)["oom"]
    oom = report["oom"]
    assert (oom["device"], oom["requested_bytes"]) == ("cuda:0", report["request"])
    assert (oom["cause"], "held by frames[*]" in oom["advice"][0]) == ("leak", True)
    assert report["devices"][0]["refused_requests"] == 1


def steps(kept, count=12):
    for _ in range(count):
        kept.append(torch.ones(MIB, device="cuda"))


@can_switch_off
@pytest.mark.parametrize("off_first", [True, False])
def test_caching_switched_off_and_on_again(off_first):
    def program():
        kept = []
        for step in range(24):
            torch.cuda.memory.caching_allocator_enable((step // 6 % 2 == 0) != off_first)
            torch.empty(3 * MIB, device="cuda")
            kept.append(torch.ones(MIB, device="cuda"))
        keep_to_the_end.append(kept)

    keep_to_the_end, before = [], torch.cuda.memory_allocated()
    try:
        report = record(program)
    finally:
        torch.cuda.memory.caching_allocator_enable(True)
    leak, found = only_problem(report), device(report, "cuda:0")
    assert ("kept[*]" in leak.holder, leak.bytes_per_step) == (True, 4 * MIB)
    assert found.live_bytes == found.accounts_at_end.live == before + 24 * 4 * MIB
    assert doubts(report.limits) == []


@pytest.mark.skipif(not hasattr(torch.cuda, "MemPool"), reason="this PyTorch has no MemPool")
def test_a_pool_with_an_allocator_of_its_own_holds_segments(plug):
    def program(pool):
        with torch.cuda.use_mem_pool(pool):
            steps(kept)

    ctypes.CDLL(f"libcudart.so.{torch_gpu.cuda_major()}", ctypes.RTLD_GLOBAL)
    allocator = torch.cuda.memory.CUDAPluggableAllocator(str(plug), "take", "give")
    pool, kept = torch.cuda.MemPool(allocator.allocator()), []
    report = record(program, pool)
    end = device(report, "cuda:0").accounts_at_end
    assert (end.live, end.reserved) == (torch.cuda.memory_allocated(), torch.cuda.memory_reserved())
    assert (only_problem(report).holder, doubts(report.limits)) == ("kept[*]", [])
    kept.clear()
    del pool  # before its allocator


def test_an_allocator_of_an_unknown_kind_is_never_called_healthy(monkeypatch, capsys):
    monkeypatch.setattr(torch_gpu, "cuda_allocator", lambda: "homemade")
    trace = traced(steps, [])
    assert trace.info.had_fault
    assert "it is of an unknown kind" in capsys.readouterr().err


def segment_bytes(trace):
    return sum(s.live_bytes for s in trace.sites if s.space == Space(Pool.SEGMENTS, "cuda:0"))


@pytest.mark.parametrize("kept_index", [0, 7, 15])
def test_an_older_expandable_segment_shrinks_as_it_is_unmapped(allocator_settings, kept_index):
    def program():
        blocks[:] = [blocks[kept_index]]
        torch.cuda.empty_cache()
        blocks.append(torch.empty(40 * MIB, dtype=torch.uint8, device="cuda"))

    allocator_settings("expandable_segments:True", "expandable_segments:False")
    blocks = [torch.empty(20 * MIB, dtype=torch.uint8, device="cuda") for _ in range(16)]
    before = torch.cuda.memory_reserved()
    assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    assert segment_bytes(traced(program)) == torch.cuda.memory_reserved() <= before - 200 * MIB


def test_too_many_blocks_are_never_listed_and_still_add_up(monkeypatch):
    def program():
        del older[: len(older) // 2]
        torch.cuda.empty_cache()
        steps(kept)

    count = device_usage.MOST_BLOCKS_TO_LIST * 2 + 2
    older, kept = [torch.empty(128, device="cuda") for _ in range(count)], []
    monkeypatch.delattr(torch.cuda, "memory_snapshot")
    report = record(program)
    found = device(report, "cuda:0")
    assert found.live_bytes == torch.cuda.memory_allocated()
    assert found.accounts_at_end.reserved == torch.cuda.memory_reserved()
    assert found.accounts_at_end.private_pools is None
    assert (only_problem(report).holder, doubts(report.limits)) == ("kept[*]", [])
    assert any("their holders are not known" in limit for limit in report.limits)


@pytest.mark.simulator
def test_a_tensor_costs_no_backtrace_and_a_preloaded_cudamalloc_is_still_called(tmp_path):
    spy = tmp_path / "spy.so"
    command = ["cc", "-shared", "-fPIC", "-o", spy, JOBS / "spy.c", "-ldl"]
    subprocess.run(command, check=True)
    preload = {"LD_PRELOAD": f"{spy}:{os.environ['LD_PRELOAD']}"}
    for name, printed in (("uncached", "50 0\n"), ("async", "0 0\n")):
        done = python(JOBS / "spied_on.py", env=os.environ | SETTINGS[name] | preload)
        assert done.stdout == printed, done.stderr
