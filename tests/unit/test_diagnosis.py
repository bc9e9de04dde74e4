"""The parts of a diagnosis, on traces made by hand."""

import pytest

from support import MIB, only_problem
from tensorblame.analysis import overview
from tensorblame.analysis.observation import Observation
from tensorblame.diagnose import rules
from tensorblame.model.run_info import Failure, RunInfo
from tensorblame.model.scan import Scan
from tensorblame.model.sources import Sources
from tensorblame.model.trace import Frame, Peak, Sample, Site, StepKind, Trace, tensor_space


def trace_of(series, files=None, **info):
    """Each series is one site's live bytes at the end of each step."""
    space = tensor_space("cuda:0")
    stacks = [Frame(file, "f", 5, None) for file in files or ["train.py"] * len(series)]
    sites = [
        Site(stack, space, "", "", None, values[-1], 1, 1, 0, values[-1], 0, 0)
        for stack, values in zip(stacks, series, strict=True)
    ]
    samples = [
        Sample(at + 1, at, 0, StepKind.OPTIMIZER, None, 0, changes)
        for at in range(len(series[0]))
        for changes in [
            [(n, v[at], v[at] // MIB) for n, v in enumerate(series) if v[at] != [0, *v][at]]
        ]
    ]
    peaks = {space: Peak(sum(values[-1] for values in series), 0, 0)}
    info = RunInfo(torch="2.4", **info)
    return Trace(info, "finished", sites, peaks, samples, [Scan([])], {}, Sources({}), [])


def stairs(starts, steps=40):
    return [[MIB * (step >= start) for step in range(steps)] for start in starts]


def test_growth_at_a_new_site_each_step():
    finding = only_problem(rules.diagnose(trace_of(stairs(range(40)))))
    assert finding.bytes_per_step == pytest.approx(MIB, rel=0.05)


@pytest.mark.parametrize("starts", [range(15), [30] * 20, [0, 1, 2, 20, 39]])
def test_new_sites_that_stop_coming_or_come_at_once_are_no_leak(starts):
    assert rules.diagnose(trace_of(stairs(starts))).verdict == "healthy"


@pytest.mark.parametrize(
    ("old", "verdict"),
    [
        ([(40 - step) * MIB for step in range(40)], "healthy"),
        ([100 * MIB * (step < 20) for step in range(40)], "problem"),
    ],
)
def test_growth_is_offset_only_by_a_fall_that_keeps_pace(old, verdict):
    assert rules.diagnose(trace_of([[step * MIB for step in range(40)], old])).verdict == verdict


@pytest.mark.parametrize(("files", "count"), [(["a.py", "b.py"], 2), (["a.py", "a.py"], 1)])
def test_one_line_number_in_two_files_is_two_causes(monkeypatch, files, count):
    def held(run):
        for site in (0, 1):
            fields = {"subject": "old graph", "severity": "note", "device": "cuda:0"}
            yield Observation(bytes=MIB, sites={site: MIB}, **fields)

    monkeypatch.setattr(rules, "_RULES", [held])
    assert len(rules.diagnose(trace_of(stairs([0, 0]), files)).findings) == count


@pytest.mark.parametrize(
    ("module", "part"),
    [
        *((rules, name) for name in ("post_mortem", "devices", "doubts")),
        *((overview, name) for name in ("host", "step_sources")),
    ],
)
def test_a_fault_in_any_part_costs_only_a_limit(monkeypatch, module, part):
    monkeypatch.setattr(module, part, lambda *_: 1 // 0)
    trace = trace_of([[step * MIB for step in range(20)]], failure=Failure("CUDA error"))
    diagnosis = rules.diagnose(trace)
    assert only_problem(diagnosis).bytes_per_step == MIB
    assert diagnosis.oom is not None
    assert "ZeroDivisionError" in diagnosis.limits[-1]
