"""A scan of a large heap, or with little free memory, costs little and still tells the truth."""

import json

import pytest

from tensorblame.units import MIB

SAMPLES = {
    "tensors": "[{'ids': torch.ones(16), 'label': torch.ones(1)} for _ in range(150_000)]",
    "records": "[{'path': str(n), 'boxes': [[n], [n]]} for n in range(500_000)]",
    "vocabulary": "{str(n): n for n in range(3_000_000)}",
    "nested": "[[[n] for n in range(1000)] for _ in range(1500)]",
    "chain": "functools.reduce(lambda tail, n: [n, tail], range(1_500_000), None)",
}
JOB = """
    import functools, resource

    gc.disable()
    data = {data}
    train, kept = trainer(), []
    for step in range({steps}):
        train()
        {each_step}
    sys.stdout.flush()
"""


def job(data, each_step="pass", steps=24):
    return JOB.format(data=SAMPLES.get(data, data), each_step=each_step, steps=steps)


@pytest.fixture
def report_on(launch_recorded, tmp_path):
    def report_on(program, *flags, **options):
        launch_recorded(program, flags=("--json", "report.json", *flags), **options)
        return json.loads((tmp_path / "report.json").read_text())

    return report_on


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] == "problem"]


@pytest.mark.parametrize("data", SAMPLES)
def test_a_healthy_jobs_peak_rises_little(launch, data):
    program = f"""
        import functools, contextlib, psutil

        def peak():
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) << 10 for line in status if "VmHWM" in line)

        gc.disable()
        data, train = {SAMPLES[data]}, trainer()
        train()
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")  # the peak starts again from here
        before = peak()
        with tensorblame.profile() as run:
            for _ in range(24):
                train()
        print(before, peak(), run.report().verdict)
    """
    before, after, verdict = launch(program).stdout.split()
    assert int(after) <= int(before) * 1.05 + 64 * MIB
    assert verdict == "healthy"


@pytest.mark.parametrize("data", SAMPLES)
def test_a_leak_is_found_beside_it(report_on, data):
    (found,) = problems(report_on(job(data, "kept.append(torch.ones(1 << 18))")))
    assert (found["holder"], found["bytes_per_step"]) == ("kept[*]", MIB)


@pytest.mark.parametrize(
    ("each_step", "holder"),
    [
        ("data[step * 997 + 500]['seen'] = torch.ones(1 << 20)", "data[*]['seen']"),
        ("import logging; logging.root.filters.append(torch.ones(1 << 20))", "root.filters[*]"),
        ("ring = [torch.ones(1 << 20)]; ring.append(ring)", None),
    ],
)
def test_growth_that_a_partial_scan_misses_earns_a_larger_one(report_on, each_step, holder):
    (found,) = problems(report_on(job("records", each_step)))
    assert found["holder"].endswith(holder) if holder else found["kind"] == "cycle"


def test_a_sampled_container_has_its_true_size(report_on):
    grow = "data += torch._foreach_neg([torch.ones(256)] * 2000)"
    report = report_on(job("list(torch._foreach_neg([torch.ones(256)] * 150_000))", grow))
    (found,) = problems(report)
    assert found["holder"] == "data[*]"
    assert found["bytes_per_step"] == pytest.approx(2000 * 1024, rel=0.01)
    assert any("their sizes are estimates" in limit for limit in report["limits"])


def test_full_scans_the_whole_heap(report_on):
    assert report_on(job("tensors", steps=12), "--full")["limits"] == []


def test_pages_stay_shared_with_a_forked_worker(launch):
    program = """
        import psutil

        gc.disable()
        data, train = [(torch.ones(4), [n]) for n in range(200_000)], trainer()
        train()
        gc.freeze()
        with recording():
            if not (child := os.fork()):
                time.sleep(1000)
            before = psutil.Process(child).memory_full_info().uss
            for _ in range(12):
                train()
            print(psutil.Process(child).memory_full_info().uss - before)
    """
    assert int(launch(program).stdout) < 32 * MIB  # the tensors' objects alone are 100 MiB


def test_building_a_data_set_draws_few_scans(launch):
    program = """
        scans = []
        during_scans(lambda: scans.append(1))
        with recording():
            data = [torch.ones(256) for _ in range(300_000)]
            print(len(scans))
    """
    assert 1 <= int(launch(program).stdout) <= 4


SHORT_OF_MEMORY = """
    import psutil, resource

    data, train, kept = [[n] for n in range(100_000)], trainer(), []
    train()
    with tensorblame.profile() as run:
        {squeeze}
        for _ in range(24):
            train()
            {each_step}
    report = run.report()
    print(report.verdict, holders_in(report), *report.limits, sep="|")
"""
LITTLE_FREE = "tensorblame.record.system.host.available_bytes = lambda: {} << 20"


def test_short_of_memory_a_scan_is_smaller_and_says_so(launch):
    program = SHORT_OF_MEMORY.format(
        squeeze=LITTLE_FREE.format(40), each_step="kept.append(torch.ones(1 << 16))"
    )
    verdict, holders, *limits = launch(program).stdout.split("|")
    assert (verdict, holders) == ("problem", "['kept[*]']")
    assert any(limit.startswith("Memory was short") for limit in limits)


def test_with_no_memory_to_spare_there_is_no_scan_and_no_ok(launch):
    program = SHORT_OF_MEMORY.format(squeeze=LITTLE_FREE.format(4), each_step="pass")
    verdict, _, *limits = launch(program).stdout.split("|")
    assert verdict == "unknown"
    assert any("too little free memory" in limit for limit in limits)


def test_ranks_on_one_node_share_what_is_free(launch):
    program = SHORT_OF_MEMORY.format(squeeze=LITTLE_FREE.format(320), each_step="pass")
    assert "Memory was short" not in launch(program).stdout
    assert "Memory was short" in launch(program, LOCAL_WORLD_SIZE=8).stdout


def test_the_forecast_counts_what_else_is_under_the_limit(launch):
    """Three other ranks hold 3 GiB of the 8, and leak as this one does."""
    program = """
        import psutil
        from tensorblame.record.system import host

        def own():
            memory = psutil.Process().memory_info()
            return memory.rss - memory.shared

        host.memory_limit = lambda: 8 << 30
        host.available_bytes = lambda: (5 << 30) - own() - 3 * len(kept) * (8 << 20)
        train, kept = trainer(), []
        with tensorblame.profile() as run:
            for _ in range(24):
                train()
                kept.append(torch.ones(1 << 21))
            print(host.available_bytes() // (32 << 20))
        print(run.report().findings[0].steps_left, run.report().host.others >> 30)
    """
    true, forecast, others = map(int, launch(program, RANK=0, WORLD_SIZE=4).stdout.split())
    assert forecast == pytest.approx(true, rel=0.05) and others == 3
