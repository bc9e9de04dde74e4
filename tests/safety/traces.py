"""What the tests of trace files share."""

from tensorblame.formats.tbt.reader import read_trace

NFS, TMPFS = 0x6969, 0x01021994

STOPPED = "tensorblame: the trace stopped early ({}); the program goes on"


def warnings_of(done):
    lines = done.stderr.splitlines()
    assert not [line for line in lines if line.startswith(("Traceback", "Exception ignored"))]
    return [
        line for line in lines if line.startswith("tensorblame:") and "recording to" not in line
    ]


def rates_in(report):
    return [finding.bytes_per_step for finding in report.findings if finding.bytes_per_step]


def trace_in(folder):
    return read_trace(str(folder / "run.tbt"))
