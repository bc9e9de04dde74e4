"""The recorder's shortcuts change nothing that it tells."""

import pytest
import torch

from support import traced
from tensorblame.formats.opening import open_run
from tensorblame.record.scan import heap_gauge, schedule


def test_a_tight_loop_keeps_its_count_its_totals_and_the_steps_that_differ(tmp_path):
    sizes, kept = [64] * 20_000, []
    sizes[19_950] = 4096

    def program():
        for number, size in enumerate(sizes):
            last = torch.empty(size, dtype=torch.uint8)
            if number == 19_970:
                kept.append(last)
            del last

    path = tmp_path / "loop.tbt"
    for trace in (traced(program, path=path), open_run(str(path))):
        steps = {sample.step: sample for sample in trace.samples}
        assert max(steps) == len(sizes) - 1  # the last pass is not seen to end
        assert steps[19_951].peaks["cpu"] == steps[max(steps)].peaks["cpu"] + 4096 - 128
        late = [sample.step for sample in trace.samples if sample.step > 2000 and sample.changes]
        assert late == [19_971]
        made = steps[max(steps)].tensor_bytes_ever - steps[19_951].tensor_bytes_ever
        assert made == sum(sizes[19_951:-1])


def innermost_functions(trace, size):
    sites = [site for site in trace.sites if site.calls and site.total == size * site.calls]
    return {next(site.frames()).function for site in sites}


def test_python_that_runs_inside_an_operation_has_its_own_stack():
    def hook(gradient):
        torch.UntypedStorage(777)  # which, unlike an operation, keeps the GIL

    def program():
        leaf = torch.ones(333, requires_grad=True)
        inner = leaf.sin()
        inner.register_hook(hook)
        inner.cos().sum().backward()

    trace = traced(program)
    assert innermost_functions(trace, 777) == {"hook"}
    assert "hook" not in innermost_functions(trace, 333 * 4)


@pytest.mark.parametrize("make", [lambda: b"x" * 100_000, lambda: [str(n) for n in range(2000)]])
def test_checks_need_a_pause_only_once_memory_changes(monkeypatch, make):
    monkeypatch.setattr(heap_gauge, "_QUICK_READING", 1)
    monkeypatch.setattr(schedule, "_CHECK_TIME_SHARE", 1e-9)  # so that steps alone space them
    checked, is_due = [], schedule.Schedule.is_due

    def note_check(self, now, *args, **options):
        checked.append(now.ticks)
        return is_due(self, now, *args, **options)

    monkeypatch.setattr(schedule.Schedule, "is_due", note_check)
    holes, kept = [make() for _ in range(200)], []
    del holes[::2]

    def program():
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0)
        for step in range(1200):
            optimizer.step()
            if 1000 <= step < 1003:  # too little for the resident size to bring a check
                kept.append(make())

    traced(program)
    assert len([tick for tick in checked if 100 < tick <= 1000]) <= 6  # of 20
    assert [tick for tick in checked if 1000 < tick <= 1000 * 9 / 8 + 4]
