"""A trace that a release wrote opens, whole, in every later one."""

import json

from support import ROOT, cli
from tensorblame.formats.tbt.reader import read_trace_and_events
from tensorblame.model.events import EventKind, timed_events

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
