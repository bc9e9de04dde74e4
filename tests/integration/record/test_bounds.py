"""However long a job runs, the recorder stays small, and does not blame the job for itself."""

import random
import threading

import torch

from support import MIB, problems, stop_scanning, traced
from tensorblame.extension import core
from tensorblame.report import report_on


def generated_code(steps, lines):
    for step in range(steps):
        exec(compile("torch.empty(8)\n" * lines, f"<generated {step}>", "exec"))
        core.mark_step()


def own_sites(trace):
    """Tensors that earlier tests left behind are listed too."""
    return [site for site in trace.sites if site.stack.file != "<before recording>"]


def test_ever_new_stacks_reach_a_bound_and_are_not_taken_for_a_leak():
    trace = traced(generated_code, 3000, 50)
    assert len(trace.sites) < 101_000
    assert sum(site.total for site in own_sites(trace)) == 3000 * 50 * 32
    report = report_on(trace)
    assert report.verdict == "healthy", str(report)
    assert "<too many to keep>" in report.limits[0]


def test_ever_new_file_names_reach_a_bound():
    trace = traced(generated_code, 20_000, 1)
    assert len({site.stack.file for site in trace.sites}) < 16_100
    assert sum(site.calls for site in own_sites(trace)) == 20_000


def test_new_threads_replicas_and_code_of_one_name_add_no_sites():
    def program(steps):
        model, batch = torch.nn.Linear(4, 4), torch.ones(4)
        for _ in range(steps):
            names = {"replica": model._replicate_for_data_parallel(), "batch": batch}
            names["replica"].weight, names["replica"].bias = model.weight * 1, model.bias * 1
            code = compile("replica.forward(batch)", "<generated>", "eval")
            thread = threading.Thread(target=eval, args=(code, names))
            thread.start()
            thread.join()
            core.mark_step()

    short, long = (traced(program, steps) for steps in (10, 1000))
    assert len(own_sites(long)) == len(own_sites(short))
    assert not problems(report_on(long))


def test_many_sites_that_change_at_every_step_leave_fewer_samples_and_the_leak():
    sites = 2000
    body = "".join(f"live[{line}] = torch.empty(size)\n" for line in range(sites))
    code, kept, live = compile(body, "<wide>", "exec"), [], {}

    def program():
        for step in range(600):
            exec(code, {"torch": torch, "live": live, "size": 1 + step % 7})
            kept.append(torch.empty(MIB // 16))
            core.mark_step()

    trace = traced(program)
    assert sum(len(sample.changes) for sample in trace.samples) <= 400_000 + sites
    assert trace.steps == 600
    assert [finding.bytes_per_step for finding in problems(report_on(trace))] == [MIB // 4]


def test_very_many_blocks_of_all_sizes_come_and_go_in_any_order():
    """Enough for the table of blocks to turn dense, and to grow several times after that."""
    sizes = [4, 64, MIB - 2, MIB - 1, MIB, 3 * MIB]
    choices = random.Random(0).choices(sizes, [200_000, 200_000, 5, 5, 5, 5], k=600_000)
    kept = []

    def program():
        stop_scanning()
        kept.extend(torch.empty(size, dtype=torch.uint8) for size in choices)
        random.Random(1).shuffle(kept)
        del kept[200_000:]

    (site,) = own_sites(traced(program, cap=20 * MIB))  # so that it goes through a checkpoint
    assert (site.calls, site.total) == (len(choices), sum(choices))
    assert (site.live_blocks, site.live_bytes) == (len(kept), sum(map(len, kept)))
