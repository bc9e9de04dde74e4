"""A fault of ours costs one warning and never the job."""

import pytest
from traces import trace_in, warnings_of

from programs.safety import faults


def test_a_mistaken_path_is_an_error_and_leaves_nothing_running(launch):
    expected = "cannot write the trace missing/run.tbt: No such file or directory None\n"
    assert launch(faults.mistaken_path).stdout == expected


@pytest.mark.parametrize(
    "broken",
    [
        "extension.core.list_instances",
        "extension.core.reach_instances",
        "extension.core.walk_heap",
        "extension.core.files_since",
        "record.scan.schedule.Schedule.is_due",
        "record.scan.models.find_unregistered",
        "record.attachment.CudaWatch",
        "session.conclude.report_on",
        "session.conclude.for_stream",
    ],
)
def test_a_bug_of_ours(launch, tmp_path, broken):
    done = launch(faults.bug_in, f"tensorblame.{broken}")
    (warning,) = warnings_of(done)
    assert "ZeroDivisionError" in warning
    assert done.stdout in ("problem\n", "unknown\n")
    trace = trace_in(tmp_path)
    assert trace.sites and not trace.damage


def test_a_bug_in_a_rule_is_named_once_and_the_other_rules_still_report(launch_recorded):
    done = launch_recorded(faults.bug_in_a_rule)
    assert (done.stderr.count("The rule broken failed"), warnings_of(done)) == (1, [])
    assert "held by    kept[*]" in done.stderr
