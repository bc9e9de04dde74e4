"""A descriptor that the program has closed or replaced is the program's, and recording goes on."""

import pytest
from traces import CHURN, NFS, STOPPED, rates_in, trace_in, warnings_of

from tensorblame.report import report_on

# Every number that was in use becomes a file of the program's.
TAKE_OVER = f"""
        numbers = [int(name) for name in os.listdir("/proc/self/fd") if int(name) > 2]
        os.closerange(3, 4096)
        for number in numbers:
            fd = os.open(f"{{number}}.txt", os.O_RDWR | os.O_CREAT)
            os.write(fd, b"900000000 900000000 0")  # which would pass for /proc/self/statm
            if fd != number:
                os.dup2(fd, number), os.close(fd)
        {CHURN.format(60_000)}
"""
STILL_OPEN = "[os.pread(number, 99, 0) for number in numbers]"
UNTOUCHED = f"print(set({STILL_OPEN}) == {{b'900000000 900000000 0'}})"


@pytest.mark.parametrize(
    ("path", "disk"), [("run.tbt", {}), ("run.tbt", {"DISK_TYPE": NFS}), (None, {})]
)
def test_the_recording_goes_on(launch, tmp_path, path, disk):
    program = f"""
    leave_out_heap_walks()
    with tensorblame.profile({path!r}) as run:
        os.chdir(os.mkdir("results") or "results")
        {TAKE_OVER}
        os.waitpid(os.fork() or os._exit({STILL_OPEN} is None), 0)
        leak()
        resident = session.current.snapshot().samples[-1].host_bytes
    {UNTOUCHED}
    print(run.report().verdict, 0 < resident < 1 << 33)
    """
    done = launch(program, **disk)
    assert (done.stdout, warnings_of(done)) == ("True\nproblem True\n", [])
    if path:
        trace = trace_in(tmp_path)
        assert (trace.ended, trace.damage) == ("finished", [])
        assert rates_in(report_on(trace)) == [1 << 18]


def test_another_file_at_the_traces_path_is_left_alone(launch, tmp_path):
    program = f"""
    leave_out_heap_walks()
    with tensorblame.profile("run.tbt") as run:
        os.rename("run.tbt", "moved.tbt")
        print("mine", file=open("run.tbt", "w"), flush=True)
        {TAKE_OVER}
        leak()
    {UNTOUCHED}
    print(run.report().verdict)
    """
    done = launch(program)
    assert done.stdout == "True\nproblem\n"
    lost = "the program closed it, and it is no longer at its path"
    assert warnings_of(done) == [STOPPED.format(lost)]
    assert (tmp_path / "run.tbt").read_text() == "mine\n"


def test_files_that_got_the_numbers_of_stdout_and_stderr(launch_recorded, tmp_path):
    program = """
        leave_out_heap_walks()
        os.close(1), os.close(2)
        sys.files = [open(name, "w") for name in ("one", "two")]
        os.truncate("run.tbt", 0), torch.empty(1)
    """
    launch_recorded(program, flags=["--json", "-"], status=2)
    assert [(tmp_path / name).read_text() for name in ("one", "two")] == ["", ""]
