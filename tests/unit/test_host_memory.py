"""What the job's cgroups can still give, and the forecast that rests on it."""

import pytest

from tensorblame.record.system.host import available_bytes, memory_limit
from tensorblame.units import MIB

VERSION_2 = ("0::/jobs/42/task", "jobs/42", "memory.max", "memory.current", "")
VERSION_1 = (
    "4:cpu,memory:/42",
    "memory/42",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_",
)


@pytest.fixture(params=[VERSION_2, VERSION_1])
def cgroup(request, tmp_path):
    """A limit of 100 MiB. Of the 90 in use, 30 are cached files and 20 shared memory."""
    membership, folder, limit, usage, prefix = request.param
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "memory.max").write_text("max\n")
    (folder := tmp_path / folder).mkdir(parents=True)
    (folder / limit).write_text(f"{100 * MIB}\n")
    (folder / usage).write_text(f"{90 * MIB}\n")
    stat = {"active_file": 10, "inactive_file": 20, "shmem": 20, "file": 50}
    lines = (f"{prefix}{name} {amount * MIB}\n" for name, amount in stat.items())
    (folder / "memory.stat").write_text("".join(lines))
    return tmp_path / "cgroup", tmp_path


def test_the_limit_is_found(cgroup):
    assert memory_limit(*cgroup) == 100 * MIB


def test_only_cached_files_count_as_free(cgroup):
    assert available_bytes(*cgroup) == 40 * MIB
