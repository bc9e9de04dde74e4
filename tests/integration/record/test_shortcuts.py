"""The recorder's shortcuts change nothing that it tells."""

import pytest
import torch

from programs.record import checks
from support import traced
from tensorblame.formats.opening import open_run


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


@pytest.mark.parametrize("kind", ["malloc", "python"])
def test_checks_need_a_pause_only_once_memory_changes(launch, kind):
    checked = [*map(int, launch(checks.rises_late, kind).stdout.split())]
    assert len([tick for tick in checked if 100 < tick <= 1000]) <= 10  # of 21
    assert [tick for tick in checked if 1000 < tick <= 1000 * 9 / 8 + 4]
