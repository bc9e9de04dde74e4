"""What `explain` makes of a log's text. The messages and their figures are made up."""

import json
import random
import re
import textwrap
import tracemalloc
from itertools import chain, repeat, zip_longest

import pytest

from tensorblame.explain.input import CHUNK
from tensorblame.explain.reader import read_log
from tensorblame.explain.verdict import diagnose_log
from tensorblame.render.json_report import render_json
from tensorblame.render.terminal import plain
from tensorblame.render.text import explanation_sections

MIB, GIB = 1 << 20, 1 << 30
NO_LIMIT = "17179869184.00 GiB"
WINDOWS_FRAME = '  File "C:\\new\\研究\\run.py", line 7, in <module>\n'
STEP = "epoch 3 step 1200 loss 0.4312 lr 3e-4 memory: 9120\n"


def amount(gib):
    return f"{gib:.2f} GiB" if gib > 1 else f"{gib * 1024:.2f} MiB" if gib else "0 bytes"


def modern(request, free, allocated, unallocated, clauses="", total=16, backend="CUDA", pools=""):
    return (
        f"torch.OutOfMemoryError: {backend} out of memory. Tried to allocate {amount(request)}. "
        f"GPU 1 has a total capacity of {amount(total)} of which {amount(free)} is free. {clauses}"
        f"Of the allocated memory {amount(allocated)} is allocated by PyTorch, {pools}and "
        f"{amount(unallocated)} is reserved by PyTorch but unallocated. If reserved but "
        "unallocated memory is large try setting PYTORCH_ALLOC_CONF=expandable_segments:True\n"
    )


def older(request, free, allocated, ending, total=16):
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {amount(request)} (GPU 1; "
        f"{amount(total)} total capacity; {amount(allocated)} already allocated; "
        f"{amount(free)} free; {ending})\n"
    )


def reserved(gib):
    return f"{amount(gib)} reserved in total by PyTorch"


def stream_ordered(request, free, allocated, limit=NO_LIMIT):
    return (
        "torch.OutOfMemoryError: Allocation on device 1 would exceed allowed memory. (out of "
        f"memory)\nCurrently allocated     : {amount(allocated)}\n"
        f"Requested               : {amount(request)}\nDevice limit            : 16.00 GiB\n"
        f"Free (according to CUDA): {amount(free)}\n"
        f"PyTorch limit (set by user-supplied memory fraction)\n{'':24}: {limit}\n"
    )


def mps(request, allocated, other):
    return (
        f"RuntimeError: MPS backend out of memory (MPS allocated: {allocated:.2f} GB, other "
        f"allocations: {other:.2f} GB, max allowed: 9.00 GB). Tried to allocate {request:.2f} GB "
        "on private pool.\n"
    )


def process(pid, gib):
    return f"Process {pid} has {amount(gib)} memory in use. "


def this_process(use):
    return f"Including non-PyTorch memory, this process has {use} memory in use. "


def diagnose(log, chunk=CHUNK):
    data = log if isinstance(log, bytes) else log.encode()
    return diagnose_log(read_log(data[at : at + chunk] for at in range(0, len(data), chunk)))


FULL = modern(2, 0.5, 15, 0.125)
SHARED = modern(0.5, 0.25, 3, 0.25, process(71, 12) + this_process("3.75 GiB"))
CAPPED = modern(2, 8, 7, 0.5, "8.00 GiB allowed; ")
ROOMY = modern(1, 8, 7, 0.5, this_process("7.90 GiB"))
SLURM = "slurmstepd: error: Detected 1 oom_kill event in StepId=81.batch. Some of the step tasks\n"
CGROUP = """\
[ 91.02] python invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0
[ 91.03] memory: usage 8388608kB, limit 8388608kB, failcnt 90
[ 91.03] memory+swap: usage 8388608kB, limit 9007199254740988kB, failcnt 0
[ 91.04] oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),task=python,pid=611,uid=1000
[ 91.05] Memory cgroup out of memory: Killed process 611 (python) total-vm:20971520kB, \
anon-rss:7340032kB, file-rss:512kB, shmem-rss:0kB, UID:1000
"""

# name: text, cause, GiB requested
FORMS = {
    "full": (FULL, "capacity", 2),
    "small gaps": (modern(0.125, 0, 15.25, 0.25), "capacity", 0.125),
    "gaps too small for the request": (modern(6, 0.5, 12, 3), "capacity", 6),
    "near miss": (modern(0.125, 0.15, 15, 0.125), "capacity", 0.125),
    "spilt to the host": (modern(1, 0, 19, 3), "capacity", 1),
    "desktop on a small card": (older(0.125, 0, 2.5, reserved(2.6), total=4), "capacity", 0.125),
    "others too small to matter": (modern(9, 2, 10, 0, process(7, 3.5)), "capacity", 9),
    "ourselves in a container": (modern(1, 0.25, 15, 0.25, process(9, 15.7)), "capacity", 1),
    "fraction of one": (older(2, 0.5, 15, "16.00 GiB allowed; " + reserved(15.1)), "capacity", 2),
    "private pools": (
        modern(1, 0.5, 15, 0, pools="with 3.00 GiB allocated in private pools (e.g., X Graphs), "),
        "capacity",
        1,
    ),
    "gaps": (modern(2, 0.5, 9, 6), "fragmentation", 2),
    "cached leaves tensors out": (older(2, 0.5, 9, "6.00 GiB cached"), "fragmentation", 2),
    "reserved takes tensors in": (older(2, 0.5, 9, reserved(9.25)), "held-elsewhere", 2),
    "shared": (SHARED, "held-elsewhere", 0.5),
    "library": (modern(1, 0.25, 2, 0, this_process("15.70 GiB")), "held-elsewhere", 1),
    "more gaps than neighbours": (modern(1, 0, 5, 7, process(7, 3.5)), "fragmentation", 1),
    "more neighbours than gaps": (modern(1, 0, 4, 2, process(7, 9.5)), "held-elsewhere", 1),
    "capped": (CAPPED, "fraction-cap", 2),
    "capped, older": (older(2, 8, 7, "8.00 GiB allowed; " + reserved(7.5)), "fraction-cap", 2),
    "cap not reached": (modern(1, 12, 3, 0, "8.00 GiB allowed; "), "free-but-refused", 1),
    "refused": (modern(1, 8, 7, 0.5, this_process(NO_LIMIT)), "free-but-refused", 1),
    "refused, recent": (ROOMY, "free-but-refused", 1),
    "2.4 hides a cap": (ROOMY.replace("PYTORCH_ALLOC", "PYTORCH_CUDA_ALLOC"), "unknown", 1),
    "refused, no process sizes": (modern(1, 8, 7, 0).partition(" If")[0], "free-but-refused", 1),
    "2.1, full": (FULL.replace("capacity", "capacty"), "capacity", 2),
    "impossible figures": (modern(1, 40, 7, 0.5), "unknown", 1),
    "too big": (modern(40, 12, 3, 0), "request-too-big", 40),
    "too big beside the context": (modern(15.75, 15.5, 0, 0), "request-too-big", 15.75),
    "exabyte": (
        "CUDA out of memory. Tried to allocate more than 1EB memory.",
        "request-too-big",
        0,
    ),
    "hip": (modern(2, 0.5, 9, 6, backend="HIP"), "fragmentation", 2),
    "xpu": (modern(2, 0.5, 15, 0, backend="XPU"), "capacity", 2),
    "async, full": (stream_ordered(1, 0.25, 15), "capacity", 1),
    "async, shared": (stream_ordered(1, 0.25, 4), "held-elsewhere", 1),
    "async, capped": (stream_ordered(1, 11, 3.5, "4.00 GiB"), "fraction-cap", 1),
    "mps": (mps(1.5, 3, 5), "capacity", 1.5),
    "mps, too big": (mps(30, 1, 1), "request-too-big", 30),
    "cut at the device": ("CUDA out of memory. Tried to allocate 3.00 GiB. GPU \0", "unknown", 3),
    "cut before the cap": (CAPPED.partition("8.00 GiB allowed")[0], "unknown", 2),
    "async, cut": ("torch.OutOfMemoryError: Allocation on device \n2 of 5 done", "unknown", 0),
    "async, cut, run on": ("OutOfMemoryError: Allocation on device epoch 4", "unknown", 0),
    "no figures": ("RuntimeError: CUDA out of memory.", "unknown", 0),
    "early rejection": (
        "CUDA out of memory. Allocation was preemptively rejected because it would exceed "
        "per_process_memory_fraction limit. Requested size: 2.00 GiB",
        "unknown",
        2,
    ),
    "thc": ("cuda runtime error (2) : out of memory at THCTensor.cu:12", "unknown", 0),
    "driver": ("torch.AcceleratorError: CUDA error: out of memory", "unknown", 0),
    "nvml": (
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp"',
        "unknown",
        0,
    ),
    "replica": ("Caught OutOfMemoryError in replica 1 on device 1.", "unknown", 0),
    "replica, whole": (f"Caught OutOfMemoryError in replica 1 on device 1.\n{FULL}", "capacity", 2),
    "cublas": ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling", "unknown", 0),
    "cufft": ("RuntimeError: cuFFT error: CUFFT_ALLOC_FAILED", "unknown", 0),
    "cusolver": ("cusolver error: CUSOLVER_STATUS_ALLOC_FAILED, when", "unknown", 0),
    "cudnn": ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "unknown", 0),
    "no algorithm": ("Unable to find a valid cuDNN algorithm to run", "unknown", 0),
    "no engine": ("FIND was unable to find an engine to execute this", "unknown", 0),
    "nccl": ("n1:7:9 [0] alloc.h:8 NCCL WARN Cuda failure 2 'out of memory'", "unknown", 0),
    "nccl calloc": ("Failed to CUDA calloc 536870912 bytes", "unknown", 0.5),
    "cpu": (
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 3221225472 bytes.",
        "host-memory",
        3,
    ),
    "cpu on windows": (
        "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
        "host-memory",
        1,
    ),
    "numpy": ("MemoryError: Unable to allocate 512. GiB for an array with", "host-memory", 512),
    "kernel": ("kernel: Out of memory: Kill process 8 (python) score 912", "host-memory", 0),
    "cgroup": (CGROUP, "host-memory", 0),
    "slurm": (SLURM, "host-memory", 0),
    "srun": ("srun: error: gpu04: tasks 0-3: Out Of Memory", "host-memory", 0),
    "old slurm": ("Job 5 exceeded memory limit (4300 > 4096), being killed", "host-memory", 0),
    "sacct": ("81.batch  batch  lab  4 OUT_OF_ME+    0:125", "host-memory", 0),
    "kubernetes": ("      Reason:       OOMKilled", "host-memory", 0),
    "killed": ("epoch 1\nKilled\n", "unknown", 0),
    "worker killed": ("DataLoader worker (pid 5) is killed by signal: Killed.", "unknown", 0),
}


@pytest.mark.parametrize(("text", "cause", "gib"), FORMS.values(), ids=FORMS)
def test_cause_and_request(text, cause, gib):
    oom = diagnose(text).oom
    assert (oom.cause, oom.requested_bytes) == (cause, gib * GIB or None)
    if cause == "unknown":
        assert any("`tensorblame run SCRIPT`" in advice for advice in oom.advice)
    elif "cudaMallocAsync's own cache" not in oom.summary:
        assert any(re.search("will not help|adds no memory", advice) for advice in oom.advice)


@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("full", "cuda:1"),
        ("capped, older", "cuda:1"),
        ("async, full", "cuda:1"),
        ("replica", "cuda:1"),
        ("xpu", "xpu:1"),
        ("mps", "mps"),
        ("slurm", "cpu"),
        ("cut at the device", None),
        ("async, cut", None),
        ("driver", None),
    ],
)
def test_device(name, device):
    assert diagnose(FORMS[name][0]).oom.device == device


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FULL, "Free at least 1.4 GiB; the rest of the step may need more"),
        (SHARED, "Process 71 holds 12.0 GiB"),
        (CAPPED, "at least 0.60"),
        (modern(1, 0, 5, 0, process(3, 5.5) + process(4, 10.5)), "Process 4 holds 10.5 GiB."),
        (FORMS["library"][0], "This process holds 13.7 GiB outside"),
        (FORMS["gaps"][0], "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to win back up to 6"),
        (FORMS["hip"][0], "PYTORCH_HIP_ALLOC_CONF"),
        (WINDOWS_FRAME + FORMS["gaps"][0], "max_split_size_mb"),
        (WINDOWS_FRAME + modern(1, 8, 7, 0.5), "page file, or run fewer"),
        (FORMS["refused"][0], "Under WSL"),
        (FORMS["refused"][0].replace(" ", "\xa0"), "Under WSL"),
        (CGROUP, "more than 8.0 GiB"),
        ("x.cu:9: block: [1,0,0] Assertion `i < n` failed.\n" + FORMS["cublas"][0], "assertion"),
    ],
)
def test_first_advice(text, words):
    assert words in diagnose(text).oom.advice[0]


def test_a_kill_gathers_its_figures_from_several_lines():
    diagnosis = diagnose(CGROUP + "Killed\n" + SLURM)
    assert diagnosis.ended == "killed"
    assert diagnosis.oom.details == (
        "killed: python (PID 611)",
        "it held: 7.0 GiB",
        "limit: 8.0 GiB",
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        STEP * 50,
        '    if "CUDA out of memory" in str(error):\nKeyError: 3',
        '---> 12     raise RuntimeError("CUDA error: out of memory")',
        "Tip: if you see CUDA out of memory, lower the batch size.",
        "Allocation on device 0 succeeded",
        "Killed 3 idle workers",
        "java.lang.OutOfMemoryError",
        "Detected 0 oom-kill event(s)",
        '"OOMKilled": false',
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/PeerToPeerAccess.cpp":9',
        "*** JOB 8 ON n1 CANCELLED AT 2031-01-02T03:04:05 DUE TO TIME LIMIT ***\nKilled\n",
    ],
)
def test_no_error(text):
    diagnosis = diagnose(text)
    assert diagnosis.oom is None
    assert diagnosis.limits[0].startswith("No out-of-memory error")


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([SHARED, FULL], "capacity"),
        ([FULL, SLURM], "host-memory"),
        ([SHARED, FORMS["nccl calloc"][0], "\nexitcode  : -9 (pid: 4)"], "held-elsewhere"),
        ([SHARED, f"WARNING retrying after: {FULL}"], "held-elsewhere"),
        ([f"WARNING retrying after: {FULL}", FORMS["driver"][0]], "unknown"),
        ([SHARED, *[f"Failed to CUDA calloc {n} bytes\n" for n in range(99)]], "held-elsewhere"),
    ],
)
def test_of_several_errors_the_fatal_one_is_explained_and_others_are_named(parts, cause):
    diagnosis = diagnose("".join(parts))
    assert diagnosis.oom.cause == cause
    assert "other errors" in diagnosis.limits[-1]


def wrap(text, width):
    return "\n".join(
        line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)
    )


def prefix(text, start):
    return "".join(f"{start}{line}\n" for line in text.splitlines())


def fill(text):
    return "\n".join(textwrap.fill(line, 60) for line in text.splitlines())


def colour(text):
    return re.sub(r"\d+\.\d+|memory", "\x1b[1;36m\\g<0>\x1b[0m", text)


BAR = "\rEpoch 2:  45%|████▌     | 9/20 [00:04<00:05,  2.10it/s, loss=0.3]"
PREFIXES = [
    "2031-05-06T07:08:09.123456Z ",
    "2031-05-06 07:08:09,123 - ERROR - ",
    "[2031-05-06 07:08:09] ",
    "May  6 07:08:09 node7 python[88]: ",
    "(Worker_TP0 pid=88) ERROR 05-06 07:08:09 [core.py:51] ",
    "E0506 07:08:09.123000 88 torch/api.py:12] ",
    " 3: ",
    "node-7: ",
    "trainer-1  | ",
    "[1,3]<stderr>:",
    "> ",
    "E       ",
]
DISGUISES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "gbk": lambda text: f"训练开始\n{text}".encode("gbk"),
    **{
        name: lambda text, name=name: f"上传 █\r\n{text}".encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
    },
    "appended utf-16": lambda text: STEP.encode() + text.encode("utf-16"),
    "colour": colour,
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "after a bar": lambda text: BAR * 3 + text,
    "bars between lines": lambda text: fill(text).replace("\n", f"\n{BAR}\n"),
    "boxed": lambda text: prefix(fill(text), "│ ").replace("\n", " │\n"),
    "json": lambda text: json.dumps({"log": colour(text)}),
    "wrapped after a prefix": lambda text: wrap(prefix(text, "[default0]:"), 50),
    **{f"wrapped at {n}": lambda text, n=n: wrap(text, n) for n in (37, 79, 80, 120)},
    **{start: lambda text, start=start: prefix(wrap(text, 64), start) for start in PREFIXES},
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_a_log_as_people_have_it_reads_as_clean_text_does(disguise):
    for name in ("shared", "capped", "capped, older", "async, capped", "mps", "cpu", "slurm"):
        text = FORMS[name][0]
        assert diagnose(disguise(text)) == diagnose(text), name


def test_a_split_keyword_does_not_hide_a_short_message():
    split = "[rank0]: RuntimeError: CUDA error: out of me\n[rank0]: mory\n"
    steps = STEP * 4000
    for log in (split + steps, steps + split, f"{steps}[rank0]: Traceback\n{split}{steps}"):
        assert diagnose(log).oom is not None


def test_interleaved_ranks_keep_their_own_figures():
    first = prefix(stream_ordered(1, 0.25, 15), "[rank0]: ").splitlines(keepends=True)
    second = prefix(stream_ordered(2, 0.5, 4), "[rank3]: ").splitlines(keepends=True)
    mixed = "".join(chain(*zip_longest(first, second, fillvalue="")))
    diagnosis = diagnose(mixed)
    assert (diagnosis.oom.cause, diagnosis.oom.requested_bytes) == ("held-elsewhere", 2 * GIB)
    assert "reported by rank 3" in diagnosis.oom.details
    assert "1.0 GiB on cuda:1 (capacity)" in diagnosis.limits[-1]
    assert diagnose(re.sub(r"\[rank\d\]: ", "", mixed)).oom.cause == "unknown"


def test_damage_to_a_message_never_gives_another_cause():
    for text, cause, _ in (FORMS[name] for name in ("capped", "capped, older", "async, capped")):
        for at in range(len(text)):
            for damaged in (text[:at], f"{text[:at]}\n{STEP}{text[at:]}"):
                oom = diagnose(damaged).oom
                assert oom is None or oom.cause in (cause, "unknown"), damaged


@pytest.mark.parametrize("filler", [STEP, STEP.replace("\n", " ")], ids=["lines", "one line"])
def test_a_message_is_found_across_any_boundary(filler):
    padding = (filler * 4000)[: 3 * CHUNK]
    expected = diagnose(SHARED)
    for overlap in range(0, len(SHARED), 23):
        log = padding[overlap:] + " " + SHARED.strip() + " " + padding
        assert diagnose(log) == expected, overlap


@pytest.mark.parametrize(
    "chunks",
    [
        lambda: repeat(STEP.encode() * 1200, 60),
        lambda: repeat(b"x" * CHUNK, 60),
        lambda: (f"[rank{n}]: {modern(1 + n / 100, 0, 15, 0)}".encode() for n in range(3000)),
    ],
    ids=["lines", "no newline", "distinct errors"],
)
def test_memory_does_not_grow_with_the_log(chunks):
    tracemalloc.start()
    try:
        log = read_log(chain(chunks(), [SLURM.encode()]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert diagnose_log(log).oom.cause == "host-memory"
    assert peak < MIB


def test_fuzzed_logs_give_a_sound_report():
    chance = random.Random(20)
    texts = [text.encode() for text, _, _ in FORMS.values()]
    numbers = [b"0", b"0.00", b"1", b"9" * 19, b"9" * 400, b"17179869184.00", b"1024.00", b"7.5"]
    causes = set()
    for _ in range(2500):
        log = bytearray(b"\n".join(chance.sample(texts, chance.randint(1, 3))))
        for _ in range(chance.randint(0, 4)):
            if digits := list(re.finditer(rb"[\d.]*\d", bytes(log))):
                log[slice(*chance.choice(digits).span())] = chance.choice(numbers)
        for _ in range(chance.randint(0, 2)):
            at = chance.randint(0, len(log))
            log[at : at + chance.randint(0, 30)] = chance.randbytes(chance.randint(0, 8))
        diagnosis = diagnose(bytes(log), chunk=chance.choice([7, 100, CHUNK]))
        report = json.loads(render_json(diagnosis))
        if diagnosis.oom:
            causes.add(report["oom"]["cause"])
            assert report["oom"]["advice"]
            assert not re.search(r" -\d|None|\bnan\b", plain(explanation_sections(diagnosis))), log
    assert causes == {cause for _, cause, _ in FORMS.values()}


def test_what_the_async_backend_may_cache_is_not_blamed_on_others():
    oom = diagnose(stream_ordered(1, 0.25, 4)).oom
    assert "Either others hold it, or cudaMallocAsync's own cache does" in oom.summary
    assert ["nvidia-smi" in oom.advice[0], "cudaMallocAsync off" in oom.advice[1]] == [True, True]
    assert "will not help" not in " ".join(oom.advice)
