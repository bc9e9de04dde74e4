"""A descriptor that the program has closed or replaced is the program's, and recording goes on."""

import pytest
from traces import NFS, STOPPED, rates_in, trace_in, warnings_of

from programs.safety import descriptors
from tensorblame.report import report_on


@pytest.mark.parametrize(
    ("path", "disk"), [("run.tbt", {}), ("run.tbt", {"DISK_TYPE": NFS}), (None, {})]
)
def test_the_recording_goes_on(launch, tmp_path, path, disk):
    done = launch(descriptors.all_replaced, path, **disk)
    assert (done.stdout, warnings_of(done)) == ("True\nproblem True\n", [])
    if path:
        trace = trace_in(tmp_path)
        assert (trace.ended, trace.damage) == ("finished", [])
        assert rates_in(report_on(trace)) == [1 << 18]


def test_another_file_at_the_traces_path_is_left_alone(launch, tmp_path):
    done = launch(descriptors.path_taken_too)
    assert done.stdout == "True\nproblem\n"
    lost = "the program closed it, and it is no longer at its path"
    assert warnings_of(done) == [STOPPED.format(lost)]
    assert (tmp_path / "run.tbt").read_text() == "mine\n"


def test_files_that_got_the_numbers_of_stdout_and_stderr(launch_recorded, tmp_path):
    launch_recorded(descriptors.standard_streams_replaced, flags=["--json", "-"], status=2)
    assert [(tmp_path / name).read_text() for name in ("one", "two")] == ["", ""]
