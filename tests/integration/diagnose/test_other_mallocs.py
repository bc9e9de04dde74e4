"""Host growth in jobs that run with another allocator in place of glibc's."""

import json
from ctypes.util import find_library

import pytest

from programs.diagnose import host_leaks
from support import environment, python


def preloading(name):
    if not (library := find_library(name)):
        pytest.skip(f"lib{name} is not installed")
    return environment(LD_PRELOAD=library)


def report_under_jemalloc(folder, *program):
    flags = "-o", "run.tbt", "--json", "report.json"
    done = python(
        "-m", "tensorblame", "run", *flags, *program, cwd=folder, env=preloading("jemalloc")
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_the_bytes_in_use_are_read(name):
    code = (
        "from tensorblame.extension import core; before = core.malloc_usage()[0];"
        "kept = [bytes(1 << 16) for _ in range(160)]; print(core.malloc_usage()[0] - before)"
    )
    assert 10 << 20 <= int(python("-c", code, env=preloading(name)).stdout) <= 14 << 20


def test_growth_in_freed_memory_is_found(tmp_path):
    report = report_under_jemalloc(tmp_path, host_leaks.in_freed_memory, "malloc", 120)
    assert (report["verdict"], report["findings"][0]["holder"][:4]) == ("problem", "kept")
    assert report["host"]["malloc_free"] is None


def test_rounding_the_size_of_tensors_is_no_native_leak(tmp_path):
    report = report_under_jemalloc(tmp_path, host_leaks.beside_a_buffer_that_fills)
    assert [finding["holder"] for finding in report["findings"]] == ["recent[*]"]
    assert report["verdict"] == "healthy"
