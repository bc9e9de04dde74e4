"""The step of the run's peak goes from slot to slot on any file system, and outlives a kill."""

import signal

import pytest
from traces import NFS

from programs.traces import kept_peak
from tensorblame.formats.tbt.reader import read_trace


@pytest.mark.parametrize("disk", [{}, {"DISK_TYPE": NFS}], ids=["local", "nfs"])
def test_a_killed_jobs_trace_has_its_peak_step(launch, tmp_path, disk):
    launch(kept_peak.killed_long_after_the_peak, status=-signal.SIGKILL, **disk)
    trace = read_trace(str(tmp_path / "run.tbt"), "peak step")
    blocks = trace.blocks[trace.peak_space]
    assert (trace.ended, trace.damage, blocks.moments.step_ends) == ("killed", [], [(3999, 30)])
    assert blocks.size.count(1 << 20) == 2000
    assert (tmp_path / "run.tbt").stat().st_size <= 1 << 20
