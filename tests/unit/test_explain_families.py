"""The families of errors that `explain` knows. The words are real, and the figures made up."""

import random
import re

import pytest

from tensorblame.explain import families
from tensorblame.explain.forms import OPENINGS
from tensorblame.explain.input import CHUNK
from tensorblame.explain.keywords import KeywordIndex, KeywordSieve
from tensorblame.explain.openings import Only
from tensorblame.explain.reader import read_log
from tensorblame.explain.templates import AMOUNT_FIELDS
from tensorblame.explain.verdict import diagnose_log
from tensorblame.model.log import Clue, Form, Message
from tensorblame.render.terminal import plain
from tensorblame.render.text import explanation_sections
from tensorblame.wording.log_families import FAMILIES, REMARKS

GIB = 1 << 30
HOST = "host-memory"
STEP = "epoch 3 step 1200 loss 0.4312\n"
LONG_STEP = "loss 0.4312 " * 170 + "\n"
FULL = (
    "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 16.00 GiB total capacity; "
    "15.00 GiB already allocated; 512.00 MiB free; 15.10 GiB reserved in total by PyTorch)"
)
VLLM_IN_USE = (
    "ValueError: Free memory on device cuda:0 ({}/80.0 GiB) on startup is less than desired GPU "
    "memory utilization (0.9, 72.0 GiB). Decrease GPU memory utilization"
)
MPS = (
    "RuntimeError: MPS backend out of memory (MPS allocated: {}, other allocations: 0 bytes, max "
    "allowed: 8.00 GiB). Tried to allocate 1.00 GiB on private pool."
)
EARLYOOM = (
    'earlyoom[7]: sending SIGTERM to process 611 uid 1000 "python3": oom_score 900, '
    'oom_score_adj 0, VmRSS 2048 MiB, cmdline "python3 a.py --key=sword"'
)
OOMD = (
    "systemd-oomd[5]: Killed /user.slice/a.scope due to memory pressure for /user.slice/"
    "user@1000.service being 71.00% > 50.00% for > 20s with reclaim activity"
)
RAY = (
    "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.\n"
    "Memory on the node (IP: 192.0.2.1, ID: ab) where the task (pid=4, memory used=2.00GB) was "
    "running was 31.04GB / 32.00GB (0.97), which exceeds the memory usage threshold of 0.95. Set "
    "max_retries to enable retry when the task crashes due to OOM."
)
NCCL_SHM = "n1:7:7 [0] shmutils.cc:72 NCCL WARN Error: failed to extend /dev/shm/nccl-a1 to "
ONNX = "Failed to allocate memory for requested buffer of size "
SHARDS = "\rLoading checkpoint shards: {:3}%|█████     | 1/2 [00:09<00:09,  9.1s/it]"
MMAP = "RuntimeError: unable to mmap 4294967296 bytes from file "


def diagnose(log):
    data = log if isinstance(log, bytes) else log.encode()
    return diagnose_log(read_log(data[at : at + CHUNK] for at in range(0, len(data), CHUNK)))


# text, cause, GiB requested, words of the first advice
# fmt: off
SAMPLES = [
    ("DataLoader worker (pid 5) is killed by signal: Bus error. It is", HOST, 0, "--shm-size"),
    ("unable to write to file </torch_5_1_0>: No space left on device (28)", HOST, 0, "--shm-size"),
    ("unable to allocate shared memory(shm) for file </torch_5_1_0>", HOST, 0, "--shm-size"),
    ("sl = _multiprocessing.SemLock(\nOSError: [Errno 28] No space left on device", HOST, 0, "shm"),
    (NCCL_SHM + "1073741824 bytes", HOST, 1, "--shm-size"),
    (MMAP + "<a.safetensors>: Cannot allocate memory (12)", HOST, 4, "exceed 4.0 GiB"),
    (MMAP + "<a.safetensors>: 无法分配内存 (12)", HOST, 4, "overcommit_memory"),
    (MMAP + "</torch_5_1_0>: Cannot allocate memory (12)", HOST, 4, "clone()"),
    ("  self.pid = os.fork()\nOSError: [Errno 12] Cannot allocate memory", HOST, 0, "A fork"),
    ("OSError: [Errno 12] Nicht genügend Hauptspeicher verfügbar", HOST, 0, "ulimit -v"),
    ("bash: fork: Cannot allocate memory", HOST, 0, "A fork"),
    ("  what():  std::bad_alloc", HOST, 0, "ulimit -v"),
    ("MemoryError: std::bad_alloc", HOST, 0, "ulimit -v"),
    ("ArrowMemoryError: realloc of size 2147483648 failed", HOST, 2, "2.0 GiB"),
    ("memory allocation of 2147483648 bytes failed", HOST, 2, "2.0 GiB"),
    ("MemoryError: Cannot allocate memory (os error 12)", HOST, 0, "ulimit -v"),
    ("MemoryError: Unable to allocate 2.00 TiB for an array with shape", HOST, 2048, "broadcast"),
    ("(-4:Insufficient memory) Failed to allocate 1073741824 bytes in", HOST, 1, "1.0 GiB"),
    ("OSError: [WinError 1455] 页面文件太小", HOST, 0, "page file"),
    ("Couldn't open shared file mapping: <torch_5>, error code: <1455>", HOST, 0, "page file"),
    ("NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory", HOST, 0, "ulimit -l"),
    ("ray.exceptions.ObjectStoreFullError: Failed to put object ab", HOST, 0, "ray memory"),
    (RAY, HOST, 0, "fewer tasks"),
    ("cc:30: 2 Workers (tasks / actors) killed due to memory pressure (OOM)", HOST, 0, "fewer"),
    ("nanny - WARNING - Worker exceeded 95% memory budget. Restarting", HOST, 0, "partitions"),
    (EARLYOOM, HOST, 0, "tensorblame report"),
    (OOMD, HOST, 0, "tensorblame report"),
    ("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.", HOST, 0, "bhist"),
    ("=>> PBS: job killed: mem 5000kb exceeded limit 4000kb", HOST, 0, "qstat"),
    ('job 4 exceeds job hard limit "h_vmem" of queue "a" - sending SIGKILL', HOST, 0, "qacct"),
    ("Job has gone over cgroup memory limit of 2048 megabytes.", HOST, 0, "than 2.0 GiB"),
    ("slurmstepd: error: Exceeded step memory limit at some point.", HOST, 0, "If the job died"),
    ("81.batch|batch|OUT_OF_MEMORY|0:125", HOST, 0, "sacct"),
    ('"OOMKilled": true,\n"ExitCode": 137,', HOST, 0, "--memory"),
    ("trainer-0   0/1   OOMKilled   3   5m", HOST, 0, "limits.memory"),
    ("Warning Evicted The node was low on resource: memory.", HOST, 0, "requests.memory"),
    ("ClientError: Please use an instance type with more memory, or", HOST, 0, "instance type"),
    ("Your notebook tried to allocate more memory than is available.", HOST, 0, "runtime"),
    (VLLM_IN_USE.format(4.5), "held-elsewhere", 0, "nvidia-smi"),
    (VLLM_IN_USE.format(64.5), "held-elsewhere", 0, "--gpu-memory-utilization 0.80 or"),
    (VLLM_IN_USE.format(4.5).replace("GPU", "CPU"), HOST, 0, "share of the RAM"),
    ("Insufficient space in /dev/shm: 512 MiB required, 64 MiB free.", HOST, 0.5, "--shm-size"),
    ("ValueError: No available memory for the cache blocks.", "capacity", 0, "Raise --gpu-mem"),
    ("number of tokens that can be stored in KV cache (3664). Try", "capacity", 0, "len 3664 or"),
    (
        "(4.00 GiB KV cache is needed, which is larger than the available KV cache memory (1.00 "
        "GiB). Based on the available memory, the estimated maximum model length is 8192. Try",
        "capacity", 4, "len 8192 or",
    ),
    ("RuntimeError: CUDA out of memory occurred when warming up sampler", "unknown", 0, "num-seqs"),
    (f'  File "vllm/v1/worker/a.py", line 3, in f\nRuntimeError: {FULL}', "capacity", 2, "vLLM"),
    ("Not enough memory. Please try to increase --mem-fraction-static.", "capacity", 0, "Raise"),
    ("The memory capacity is unbalanced. Some GPUs may be", "held-elsewhere", 0, "who holds"),
    ("Prefill out of memory. Try to lower your batch size.", "capacity", 0, "running-requests"),
    ("RuntimeError: Invalid buffer size: 20.00 GB", "request-too-big", 20, "tensor smaller"),
    (MPS.format("7.50 GiB"), "capacity", 1, "Free at least 512.0 MiB"),
    (MPS.format("0 bytes"), "free-but-refused", 1, "virtual machine"),
    (MPS.format("6.50 GiB"), "unknown", 1, "Activity Monitor"),
    (
        "can NOT allocate memory block with size larger than 4GB! Tried to allocate 5.00 GiB (GPU",
        "request-too-big", 5, "tensor smaller",
    ),
    ("failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", "unknown", 0, "xpu-smi"),
    ("RuntimeError: HIP error: out of memory", "unknown", 0, "rocm-smi"),
    ("Triton Error [HIP]:  Code: 2, Messsage: out of memory", "unknown", 0, "rocm-smi"),
    ("RuntimeError: Triton Error [CUDA]: out of memory", "unknown", 0, "nvidia-smi"),
    ("CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling", "unknown", 0, "on the CPU"),
    ("EL0004: [PID: 3] Failed to allocate memory.", "unknown", 0, "npu-smi"),
    ("Out of memory allocating 1,073,741,824 bytes (allocated so far", "unknown", 1, "nvidia-smi"),
    ("MemoryError: std::bad_alloc: out_of_memory: CUDA error at: a.hpp", "unknown", 0, "nvidia"),
    ("what():  std::bad_alloc: cudaErrorMemoryAllocation: out of memory", "unknown", 0, "nvidia"),
    (ONNX + "1073741824\nnext", "unknown", 1, "nvidia-smi"),
    (ONNX + "1073741824\n3 of 5 done", "unknown", 0, "nvidia-smi"),
    ("RuntimeError: No executable batch size found, reached zero.", "unknown", 0, "batch of 1"),
    ("MemoryError: no batch size fits", "unknown", 0, "whole log"),
    ("MemoryError: ", HOST, 0, "ulimit -v"),
    ("newlib: could not allocate 2.5 GiB for its tables", "unknown", 2.5, "whole log"),
    ("not enough memory: you tried to allocate 1073741824 bytes.", HOST, 1, "1.0 GiB"),
    (MPS.format("7.90 GiB").partition("Tried")[0], "capacity", 0, "smaller batch"),
    ("2031-05-06T07:08:09Z container oom 29d7e5 (image=a)", HOST, 0, "--memory"),
    ("Bus error (core dumped)", "unknown", 0, "--shm-size"),
]
# fmt: on


@pytest.mark.parametrize(("text", "cause", "gib", "words"), SAMPLES)
def test_cause_request_and_first_advice(text, cause, gib, words):
    diagnosis = diagnose(LONG_STEP * 70 + text + "\n" + LONG_STEP * 100)
    oom = diagnosis.oom
    assert (oom.cause, oom.requested_bytes) == (cause, gib * GIB or None)
    assert words in oom.advice[0]
    assert (oom.device == "cpu") == (cause == HOST)
    assert "carried on" not in " ".join(diagnosis.limits)


def test_an_ascend_message_has_all_its_figures():
    oom = diagnose(
        "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB (NPU 3; 60.00 GiB total "
        "capacity; 20.00 GiB already allocated; 20.00 GiB current active; 100.00 MiB free; "
        "20.50 GiB reserved in total by PyTorch)"
    ).oom
    assert (oom.cause, oom.device) == ("held-elsewhere", "npu:3")


@pytest.mark.parametrize(
    "text",
    [
        "  traceback : Signal 9 (SIGKILL) received by PID 7",
        "ERROR:torch.distributed.elastic:failed (exitcode: -9) local_rank: 0",
        "CalledProcessError: Command '['python']' died with <Signals.SIGKILL: 9>.",
        "[ERROR] [launch.py:321:sigkill_handler] ['python'] exits with return code = -9",
        "mpirun noticed that process rank 1 with PID 0 on node n1 exited on signal 9 (Killed).",
        "=   KILLED BY SIGNAL: 9 (Killed)",
        "ProcessExitedException: process 0 terminated with signal SIGKILL",
        "The exit codes of the workers are {SIGKILL(-9)}",
        "srun: error: n1: tasks 0-3: Killed",
        "trainer-1 exited with code 137\n2 of 3 left",
        SHARDS.format(50) + "Killed",
        "12it [00:09,  1.3it/s]Killed",
        '"exitCode": 137,\n"reason": "Error",',
        "[1]+  Killed                  python a.py",
        "[1]    4242 killed     python a.py",
        "zsh: killed     python a.py",
        "run.sh: Zeile 7:  4242 Getötet                python a.py",
        "run.sh: 第 7 行\N{FULLWIDTH COLON} 4242 已杀死               python a.py",
        "DataLoader worker (pid 5) is killed by signal: 已杀死. ",
        *("已杀死", "強制終了", "죽었음", "Убито", "Processus arrêté", "Terminado (killed)"),
    ],
)
def test_signal_9_is_only_a_suspicion(text):
    diagnosis = diagnose(f"{STEP}{text}\n")
    assert (diagnosis.verdict, diagnosis.ended) == ("unknown", "killed")
    assert diagnosis.oom.cause == "unknown"
    assert plain(explanation_sections(diagnosis)).startswith("POSSIBLY OUT OF MEMORY")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "gbk"])
@pytest.mark.parametrize("before", ["", "step 1\r\n"])
def test_a_translated_kill_in_other_encodings(encoding, before):
    assert diagnose(f"{before}已杀死\r\n".encode(encoding)).ended == "killed"


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("OutOfResources: out of resource: shared memory, Required: 9", "num_stages"),
        ("ImportError: libgomp.so.1: cannot allocate memory in static TLS block", "LD_PRELOAD"),
        ("unable to open shared memory object </torch_5>: Too many open files (24)", "ulimit -n"),
        ("RuntimeError: DataLoader worker (pid(s) 5, 6) exited unexpectedly", "dmesg"),
        ("connection error. (1) The process is killed by SIGKILL by OOM killer due to", "dmesg"),
        ("=>> PBS: job killed: walltime 61 exceeded limit 60\nKilled", "time limit"),
        ("TERM_RUNLIMIT: job killed after reaching\nExited with exit code 137.", "time limit"),
        ("failed 44 : execd enforced h_rt limit\nexit status 137", "time limit"),
        ("cc:30: 0 Workers (tasks / actors) killed due to memory pressure (OOM), 1", "dmesg"),
        ("earlyoom[7]: sending SIGTERM when mem <= 10.00% and swap <= 10.00%", "dmesg"),
        ("Decode out of memory happened. #retracted_reqs: 1", "dmesg"),
        ("tcmalloc: large alloc 1073741824 bytes == 0x5a000 @", "dmesg"),
        (MMAP + "<a.bin>: No such device (19)", "dmesg"),
        ("OSError: [Errno 28] No space left on device: '/data/a.pt'", "dmesg"),
        ("OSError: [Errno 122] Disk quota exceeded", "dmesg"),
        ("ran out of memory trying to allocate 2.00GiB with freed_by_count=0. The", "dmesg"),
        ("Exceeded step memory limit at some point.\nTERM_RUNLIMIT: job", "time limit"),
        ("exit code 1370", "dmesg"),
        ("mutants: 12 killed  3 survived", "dmesg"),
        ("sample: il personaggio viene Ucciso", "dmesg"),
        ("Call returned HSA_STATUS_ERROR_OUT_OF_RESOURCES: The runtime", "dmesg"),
        ('    412     "No executable batch size found, reached zero."\nKeyError: 3', "dmesg"),
    ],
)
def test_what_only_looks_like_running_out_of_memory(text, remark):
    diagnosis = diagnose(text + "\n")
    assert diagnosis.oom is None
    assert remark in diagnosis.limits[-1]


@pytest.mark.parametrize(
    ("text", "survived"),
    [
        (f"WARNING: {FULL}", True),
        (f"W0506 07:08:09.123000 88 a.py:12] {FULL}", True),
        (f"a.py:3: UserWarning: {FULL}", True),
        (f"caught {FULL}, retrying with half the batch", True),
        (f"[warning] RuntimeError: {FULL}", True),
        ("n1:7:9 [0] alloc.h:8 NCCL WARN Cuda failure 2 'out of memory'", False),
        (f"RuntimeError: {FULL} Lower the batch and retry.", False),
        (f"retry failed, giving up: {FULL}", False),
        (f"/jobs/retry/warn.py failed: {FULL}", False),
        ("Warning  OOMKilling  Out of memory: Killed process 7 (python) total-vm:9kB", False),
    ],
)
def test_only_a_warning_is_called_one(text, survived):
    diagnosis = diagnose(text)
    assert any("carried on" in limit for limit in diagnosis.limits) == survived
    assert (diagnosis.ended == "unknown") == survived


KERNEL = "Out of memory: Killed process 8 (a) total-vm:9kB, anon-rss:1048576kB, shmem-rss:0kB\n"


@pytest.mark.parametrize(
    ("text", "summary", "details"),
    [
        (EARLYOOM, "earlyoom", ("killed: python3 (PID 611)", "it held: 2.0 GiB")),
        (RAY, "Ray", ("in use: 97% of the limit",)),
        (f"{OOMD}\na.scope: Failed with result 'oom-kill'.", "systemd-oomd", ()),
        (f"{KERNEL}TERM_MEMLIMIT: job killed", "LSF", ("killed: a (PID 8)", "it held: 1.0 GiB")),
        (f"{NCCL_SHM}8 bytes\n{STEP * 20}OSError: [Errno 12]", "NCCL", ()),
        (
            f"memory: usage 9kB, limit 9kB\n{KERNEL}"
            + KERNEL.replace("Out", "Memory cgroup out").replace("8 (", "9 ("),
            "container",
            ("killed: a (PID 9)", "it held: 1.0 GiB"),
        ),
    ],
)
def test_the_lines_of_one_failure_are_read_together(text, summary, details):
    oom = diagnose(text).oom
    assert (summary in oom.summary, oom.details) == (True, details)


def test_advice_on_loading_is_for_a_load_that_did_not_finish():
    unfinished = SHARDS.format(0) + SHARDS.format(50)
    for log, is_given in ((unfinished, True), (unfinished + SHARDS.format(100), False)):
        assert ("finished loading" in diagnose(f"{log}\n{KERNEL}").oom.advice[0]) == is_given


def test_a_clue_counts_far_from_any_error():
    log = f"{STEP * 5000}Trial 0 finished with value: 0.3\n{STEP * 5000}{FULL}".encode()
    chunks = (log[at : at + CHUNK] for at in range(0, len(log), CHUNK))
    assert read_log(chunks).clues == {Clue.EARLIER_MODEL}


def example(template):
    values = {"text": "x", "path": "x", "name": "x"}
    return "".join(
        part if index % 2 == 0 else values.get(part, "7" + "GiB" * (part in AMOUNT_FIELDS))
        for index, part in enumerate(template.parts)
    )


def test_no_row_is_hidden_by_another_and_each_can_be_worded():
    for opening in OPENINGS:
        ends_line = opening.only & (Only.AT_LINE_END | Only.AT_CLAUSE_END)
        text = example(opening.template) + ("" if ends_line else "x")
        log = read_log([text.encode()])
        source = opening.source if isinstance(opening.source, Message) else opening.source(text)
        assert [match.message.form for match in log.matches] == [source.form], text
        diagnosis = diagnose_log(log)
        assert (diagnosis.oom is None) == (source.form in families.LOOKALIKES), text
        assert not re.search(r"[{}]|None", plain(explanation_sections(diagnosis))), text
    assert set(REMARKS) == families.LOOKALIKES == set(Form) - set(FAMILIES)


@pytest.mark.parametrize("separator", ".:=,/|-")
def test_the_sieve_misses_no_keyword_among_lines_that_repeat(separator):
    chance, keywords = random.Random(4), {opening.template.keyword for opening in OPENINGS}
    sieve = KeywordSieve(keywords)
    steps = "".join(
        f"step {n} of the run has loss{separator}{n * 7}\n" for n in range(200)
    ).encode()
    assert not sieve.candidates(steps)
    for keyword in sorted(keywords):
        at = chance.randrange(len(keyword))
        within = chance.choice(
            [b"\n", b" ", b"\x1b[1;31m", rb"\u001b[0m", rb"\033[1m", b"\xc2\xa0"]
        )
        assert keyword in sieve.candidates(steps + keyword[:at] + within + keyword[at:])


def test_the_index_finds_what_a_plain_search_finds():
    chance = random.Random(3)
    text = bytes(chance.choices(b"ab", k=3000))
    keywords = {bytes(chance.choices(b"ab", k=chance.randint(1, 16))) for _ in range(300)}
    index = KeywordIndex(keywords)
    for _ in range(300):
        part = text[chance.randrange(len(text)) :][: chance.randrange(200)]
        assert index.found_in(part) == {keyword for keyword in keywords if keyword in part}
