"""The real extension under each sanitizer, with real PyTorch on the simulator."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support import ROOT

HERE = Path(__file__).parent
WORKLOADS = ["wrap_around", "stacks", "heap", "decoding", "allocator", "cuda", "threads"]
OPTIONS = {
    # CPython and PyTorch keep much until the end, so leaks are not looked for.
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:"
    "verify_asan_link_order=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    # They are not instrumented either, so the atomics that order their calls of memcpy and free
    # go unseen. Their mutexes are seen, and so is every load and store of the core.
    "TSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1:ignore_interceptors_accesses=1:"
    "report_mutex_bugs=0:detect_deadlocks=0",
}


def runtime(name):
    command = ["gcc", f"-print-file-name={name}"]
    path = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert os.path.isabs(path), f"gcc has no {name}. Install g++ and its sanitizer libraries."
    return path


def gcc(*arguments, **options):
    flags = "-std=c11 -D_GNU_SOURCE -O1 -g1 -fexceptions -fPIC -fvisibility=hidden"
    includes = [f"-I{ROOT}/src", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["gcc", *flags.split(), *includes, *arguments], check=True, **options)


class Build:
    """A copy of the package, with the planted faults and the fuzz target linked into its core."""

    def __init__(self, folder, sanitizers, library, *, unwatched=()):
        self.folder = folder
        package = folder / "tensorblame"
        shutil.copytree(ROOT / "python/tensorblame", package, ignore=shutil.ignore_patterns("*.so"))
        self.core = package / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
        if unwatched:
            gcc("-c", *unwatched, cwd=folder)
        sources = {*ROOT.glob("src/**/*.c"), HERE / "faults.c", HERE / "fuzz_decoder.c"}
        sources -= {*ROOT.glob("src/guard/*.c")}  # a library of its own
        inputs = [*sorted(sources - {*unwatched}), *folder.glob("*.o")]
        flags = [
            f"-fsanitize={sanitizers}",
            "-fno-sanitize-recover=all",
            f"-include{HERE}/faults.h",
        ]
        gcc(*flags, *inputs, "-Wl,--wrap=pages_grow", "-shared", "-o", self.core)
        gcc(HERE / "no_leak_roots.c", "-shared", "-o", folder / "no_leak_roots.so")
        # The C++ library must be there from the start, for its exceptions to be intercepted.
        self._preloads = f"{folder}/no_leak_roots.so:{runtime(library)}:{runtime('libstdc++.so')}"

    def run(self, *arguments, simulator=""):
        paths = [self.folder, ROOT / "tests", ROOT / "tests/gpusim/python"]
        paths += filter(None, [os.environ.get("PYTHONPATH")])
        settings = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONMALLOC": "malloc"}
        command = ["env", f"LD_PRELOAD={self._preloads}:{simulator}", sys.executable, *arguments]
        return subprocess.run(
            command,
            cwd=self.folder,
            env={**os.environ, **OPTIONS, **settings},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
        )


@pytest.fixture(scope="module")
def simulator():
    command = [sys.executable, "-B", ROOT / "tests/gpusim/build.py"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return Build(tmp_path_factory.mktemp("address"), "address,undefined", "libasan.so")


@pytest.fixture(scope="module")
def address_run(address, simulator):
    return address.run(HERE / "workloads.py", *WORKLOADS, simulator=simulator)


@pytest.fixture(scope="module")
def thread_run(tmp_path_factory, simulator):
    """One process, as importing torch is the larger cost. It ends at the first report."""
    heap_walk = [*ROOT.glob("src/heap/*.c")]  # it shares nothing, and would take most of the time
    build = Build(tmp_path_factory.mktemp("thread"), "thread", "libtsan.so", unwatched=heap_walk)
    return build.run(HERE / "workloads.py", "cuda", "threads", "weak_lock", simulator=simulator)


def test_no_bad_access_and_no_undefined_behaviour(address_run):
    assert address_run.returncode == 0, address_run.stderr
    assert address_run.stderr.count("finished ") == len(WORKLOADS), address_run.stderr
    assert "gave up" not in address_run.stderr


def test_running_out_of_memory_at_any_moment_is_a_clean_error(address):
    done = address.run("-S", HERE / "out_of_memory.py")
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr
    assert "Exception ignored" not in done.stderr


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("overrun(3)", "heap-buffer-overflow"),
        ("overrun(5001)", "use-after-poison"),
        ("use_after_growth(3)", "heap-use-after-free"),
        ("shift_too_far(40)", "shift exponent 40"),
    ],
)
def test_a_planted_fault_is_caught(address, fault, words):
    done = address.run("-S", "-c", f"import ctypes; ctypes.CDLL({str(address.core)!r}).{fault}")
    assert done.returncode != 0
    assert words in done.stderr and "faults.c" in done.stderr


def test_no_data_race(thread_run):
    before, finished, _ = thread_run.stderr.partition("finished threads")
    assert finished and "ThreadSanitizer" not in before and "gave up" not in before, before


def test_a_weakened_lock_is_caught(thread_run):
    after = thread_run.stderr.partition("finished threads")[2]
    assert "ThreadSanitizer: data race" in after and "recorder/recorder.c" in after
