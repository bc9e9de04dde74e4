"""A trace that a release wrote opens, whole, in every later one."""

import json

from support import MIB, ROOT, cli, only_problem
from tensorblame.formats.tbt.reader import read_trace, read_trace_and_events
from tensorblame.model.events import EventKind, timed_events
from tensorblame.model.trace import tensor_space
from tensorblame.report import report_on

TRACE = ROOT / "tests/fixtures/version1.tbt"


def assert_holds(found, expected, place="report"):
    """Later releases may add fields. The expected report leaves out the text for people."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_holds(found[name], value, f"{place}.{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for index, value in enumerate(expected):
            assert_holds(found[index], value, f"{place}[{index}]")
    else:
        assert found == expected, place


def test_a_version_1_trace_gives_its_report(tmp_path):
    outputs = ("--json", "-", "--html", "report.html", "--perfetto", "timeline.json")
    done = cli("report", *outputs, TRACE, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_holds(json.loads(done.stdout), json.loads(TRACE.with_suffix(".json").read_text()))
    assert "losses[*].grad_fn" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]


def test_nothing_of_a_version_1_trace_is_left_out():
    trace, events = read_trace_and_events(str(TRACE), 1_000_000)
    assert trace.damage == []
    assert (len(trace.sites), len(trace.samples), len(trace.scans)) == (46, 30, 8)
    assert trace.info.usage_at_refusal["cuda:0"].segments
    assert {event.kind for event in timed_events(events)} == {*EventKind} - {EventKind.CLOCK}


def test_a_version_1_trace_has_blocks_and_step_peaks_from_its_checkpoint_on():
    trace = read_trace(str(TRACE), "latest")
    blocks = trace.blocks[trace.peak_space]
    at_end = blocks.live_after(blocks.moments.count - 1)
    assert (blocks.peak()[1], blocks.bytes_by_site(at_end).total()) == (1043617792, 1042566144)
    whole_steps = [end.number for end in blocks.moments.step_ends[1:]]
    assert whole_steps and [s.step for s in trace.samples if s.peaks] == whole_steps


def test_a_version_2_trace_has_its_process_its_step_peaks_and_its_peak_step():
    path, gpu = str(TRACE.with_name("version2.tbt")), tensor_space("cuda:0")
    trace = read_trace(path, "peak step")
    assert (trace.damage, trace.ended) == ([], "finished")
    assert (len(trace.sites), len(trace.samples), len(trace.scans)) == (39, 40, 8)
    assert (trace.info.pid, trace.info.parent, trace.info.role) == (15716, 15709, "main")
    finding = only_problem(report_on(trace))
    assert (finding.holder, finding.bytes_per_step) == ("outputs[*]", MIB)

    peak = 232002560  # as torch.cuda.max_memory_allocated() gave it
    assert [s.peaks["cuda:0"] for s in trace.samples[10:13]] == [32775168, peak, 34872320]
    blocks = trace.blocks[gpu]
    assert (len(blocks), blocks.peak(), blocks.moments.step_ends) == (30, (13, peak), [(1227, 12)])
    assert blocks.moments.backward == [range(13, 24)]
    assert read_trace(path, "latest").blocks[gpu].peak()[1] < peak
