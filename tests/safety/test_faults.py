"""A fault of ours costs one warning and never the job."""

import pytest
from traces import trace_in, warnings_of


def test_a_mistaken_path_is_an_error_and_leaves_nothing_running(launch):
    program = """
        try:
            with tensorblame.profile("missing/run.tbt"):
                print("ran")
        except tensorblame.TensorblameError as error:
            print(error, session.current)
    """
    expected = "cannot write the trace missing/run.tbt: No such file or directory None\n"
    assert launch(program).stdout == expected


@pytest.mark.parametrize(
    "broken",
    [
        "core.list_instances",
        "core.reach_instances",
        "core.walk_heap",
        "core.files_since",
        "tensorblame.record.scan.schedule.Schedule.is_due",
        "tensorblame.record.scan.models.find_unregistered",
        "tensorblame.record.attachment.CudaWatch",
        "tensorblame.session.conclude.diagnose",
        "tensorblame.session.conclude.for_stream",
    ],
)
def test_a_bug_of_ours(launch, tmp_path, broken):
    program = f"""
        from tensorblame.extension import core

        {broken} = lambda *_, **__: 1 / 0
        with tensorblame.profile("run.tbt") as run:
            leak({14 if "core" in broken else 3})
        print(run.report().verdict)
    """
    done = launch(program)
    (warning,) = warnings_of(done)
    assert "ZeroDivisionError" in warning
    assert done.stdout in ("problem\n", "unknown\n")
    trace = trace_in(tmp_path)
    assert trace.sites and not trace.damage


def test_a_bug_in_a_rule_is_named_once_and_the_other_rules_still_report(launch_recorded):
    program = """
        def broken(evidence):
            raise KeyError("a bug")

        tensorblame.diagnose.rules._RULES.insert(0, broken)
        leak()
    """
    done = launch_recorded(program)
    assert (done.stderr.count("The rule broken failed"), warnings_of(done)) == (1, [])
    assert "held by    kept[*]" in done.stderr
