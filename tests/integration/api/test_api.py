"""The public functions, and the package around them."""

import json
import sys

import pytest
import torch

import tensorblame
from programs import leaks
from support import MIB, ROOT, only_problem, python, record, script
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.record.scan import scanner


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import tensorblame; print(set(sys.modules) - old)"
    assert python("-c", code).stdout == "{'tensorblame'}\n"


def test_the_report_is_printed_and_can_be_had_during_the_run(capsys):
    kept = []
    with tensorblame.profile() as run:
        for _ in range(12):
            kept.append(torch.ones(MIB // 4))
            run.step()
        so_far = run.report()
    assert (so_far.ended, only_problem(so_far).holder) == ("running", "kept[*]")
    assert capsys.readouterr() == ("", f"{run.report()}\n")
    assert json.loads(run.report().to_json())["findings"][0]["bytes_per_step"] == MIB


def test_an_error_passes_through_unchanged():
    error = KeyError("mine")
    with pytest.raises(KeyError) as raised, tensorblame.profile() as run:
        raise error
    assert (raised.value is error, run.report().ended) == (True, "error")


def test_a_nested_profile_is_refused_and_the_outer_one_goes_on():
    with tensorblame.profile() as run:
        with (
            pytest.raises(tensorblame.TensorblameError, match="do not nest"),
            tensorblame.profile(),
        ):
            pass
        run.step()
    assert (run.report().steps, run.report().ended) == (1, "finished")


def test_misuse_names_the_remedy():
    with pytest.raises(tensorblame.TensorblameError, match=r"use @tensorblame\.step"):
        tensorblame.profile(print)
    with pytest.raises(tensorblame.TensorblameError, match="empty path"):
        tensorblame.profile("")
    with pytest.raises(tensorblame.TensorblameError, match="there is no report"):
        tensorblame.profile().report()
    with pytest.raises(tensorblame.TensorblameError, match="plain function"):
        tensorblame.step(lambda: (yield))


def test_a_fault_in_a_scan_costs_one_warning(monkeypatch, capsys):
    monkeypatch.setattr(scanner, "walk_heap", lambda *_, **__: 1 / 0)
    with tensorblame.profile() as run:
        leaks.summed_scores("cpu", False)
    assert capsys.readouterr().err.count("tensorblame: gave up scanning the heap") == 1
    finding = only_problem(run.report())
    assert (finding.kind, finding.holder) == ("unexplained", None)


def test_names_from_the_program_cannot_steer_the_terminal():
    def program():
        kept = type("\x1b[H", (list,), {})()
        for _ in range(12):
            kept.append(torch.ones(MIB // 4))

    text = str(record(program))
    assert "\\x1b[H of " in text
    assert "\x1b" not in text


def test_the_decorator_alone_reports_at_exit(tmp_path):
    program = """
        import tensorblame, torch
        kept = []
        @tensorblame.step
        def train_step():
            kept.append(torch.ones(1 << 18))
        for _ in range(15):
            train_step()
    """
    done = python(script(tmp_path, program))
    assert done.stderr.startswith("LEAK  cpu grows 1.0 MiB a step: 15.0 MiB so far")
    assert "held by    kept[*]" in done.stderr
    assert "15 steps (marks)" in done.stderr


@pytest.mark.parametrize(
    "asked_for", ["with tensorblame.profile(): [work() for _ in range(20)]", "assert_no_leak(work)"]
)
def test_the_decorators_own_recording_reports_and_gives_way(launch, tmp_path, asked_for):
    program = f"""
        import tensorblame, torch
        from tensorblame.testing import assert_no_leak
        work = tensorblame.step(lambda: torch.ones(3))
        work(), work()
        {asked_for}
    """
    done = launch(script(tmp_path, program))
    assert done.stderr.count("\n2 steps (marks)") == 1
    assert ("20 steps (marks)" in done.stderr) == ("profile" in asked_for)


def test_the_postmortem_is_silent_and_gives_way_to_profile(launch, tmp_path):
    program = """
        import tensorblame, torch
        tensorblame.install_postmortem()
        tensorblame.install_postmortem()
        with tensorblame.profile():
            pass
        torch.ones(3)
        print("after", file=__import__("sys").stderr)
    """
    done = launch(script(tmp_path, program))
    assert done.stderr.count("UNKNOWN") == 1
    assert done.stderr.endswith("after\n")


def test_a_failed_cpu_allocation_gets_a_postmortem(tmp_path):
    program = """
        import tensorblame, torch
        tensorblame.install_postmortem()
        try:
            torch.empty(1 << 50)
        except RuntimeError:
            print("caught in silence")
        scores = torch.empty(1 << 25, 1 << 25)
    """
    done = python(script(tmp_path, program))
    assert (done.returncode, done.stdout) == (1, "caught in silence\n")
    assert done.stderr.startswith("OUT OF MEMORY  4096.0 TiB refused on cpu\n")
    assert "request-too-big" in done.stderr
    assert "requested at train.py:8" in done.stderr
    assert "2 requests refused" in done.stderr
    assert "can't allocate memory" in done.stderr
    assert ("tensorblame: request-too-big" in done.stderr) == (sys.version_info >= (3, 11))


def test_who_records_after_each_hand_over(tmp_path):
    done = python(ROOT / "tests/programs/api/hand_overs.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    meetings = seen.pop("meetings")
    for owner in ("POSTMORTEM", "PARENT", "ATTACH"):
        assert set(meetings.pop(owner).values()) == {"silent"}
    assert [
        (first, second, outcome)
        for first, outcomes in meetings.items()
        for second, outcome in outcomes.items()
        if outcome != "stays"
    ] == [
        (first, second, "reports")
        for first in ("STEP", "CALLBACK")
        for second in ("PROFILE", "ASSERT_NO_LEAK", "ASSERT_MAX_PEAK")
    ]
    assert seen == {
        "unstarted": [False, [], None],
        "released is freed": True,
        "in a block": "PROFILE",
        "in its fork": None,
        "after the block": "POSTMORTEM",
        "after a bad path": "POSTMORTEM",
        "a step while reserved": "POSTMORTEM",
        "a step": "STEP",
        "a step in its fork": None,
        "a step once replaced": "POSTMORTEM",
    }


def test_a_trace_names_its_process(tmp_path):
    done = python(ROOT / "tests/programs/api/process_roles.py", cwd=tmp_path)
    infos = [read_trace(str(path)).info for path in sorted(tmp_path.glob("*.tbt"))]
    assert [info.role for info in infos] == ["child", "main", "rank", "worker"]
    lines = [f"{info.role} {info.pid} {info.parent}" for info in infos]
    assert lines == sorted(done.stdout.splitlines())
