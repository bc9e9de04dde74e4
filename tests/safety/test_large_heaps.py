"""A scan of a large heap, or with little free memory, costs little and still tells the truth."""

import pytest

from programs.safety import large_heaps
from support import MIB, PROGRAMS

pytestmark = pytest.mark.whole_heap

JOB = PROGRAMS / "safety/large_heap_job.py"


@pytest.fixture
def report_on(json_report_on):
    def report_on(data, leak, steps=24, flags=()):
        return json_report_on(JOB, data, leak, steps, flags=flags)

    return report_on


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] == "problem"]


@pytest.mark.parametrize("data", large_heaps.SAMPLES)
def test_a_healthy_jobs_peak_rises_little(launch, data):
    before, after, verdict = launch(large_heaps.peak_of_a_healthy_job, data).stdout.split()
    assert int(after) <= int(before) * 1.05 + 64 * MIB
    assert verdict == "healthy"


@pytest.mark.parametrize("data", large_heaps.SAMPLES)
def test_a_leak_is_found_beside_it(report_on, data):
    (found,) = problems(report_on(data, "in a list"))
    assert (found["holder"], found["bytes_per_step"]) == ("kept[*]", MIB)


@pytest.mark.parametrize(
    ("leak", "holder"),
    [
        ("in the samples", "data[*]['seen']"),
        ("in a library", "root.filters[*]"),
        ("in a cycle", None),
    ],
)
def test_growth_that_a_partial_scan_misses_earns_a_larger_one(report_on, leak, holder):
    (found,) = problems(report_on("records", leak))
    assert found["holder"].endswith(holder) if holder else found["kind"] == "cycle"


def test_a_sampled_container_has_its_true_size(report_on):
    report = report_on("blocks", "more samples")
    (found,) = problems(report)
    assert found["holder"] == "data[*]"
    assert found["bytes_per_step"] == pytest.approx(2000 * 1024, rel=0.01)
    assert any("their sizes are estimates" in limit for limit in report["limits"])


def test_full_scans_the_whole_heap(report_on):
    assert report_on("tensors", "none", steps=12, flags=["--full"])["limits"] == []


def test_pages_stay_shared_with_a_forked_worker(launch):
    assert (
        int(launch(large_heaps.with_a_forked_worker).stdout) < 32 * MIB
    )  # the tensors' objects alone are 100 MiB


def test_building_a_data_set_draws_few_scans(launch):
    assert 1 <= int(launch(large_heaps.building_a_data_set).stdout) <= 4


def test_short_of_memory_a_scan_is_smaller_and_says_so(launch):
    verdict, holders, *limits = launch(large_heaps.short_of_memory, 40, True).stdout.split("|")
    assert (verdict, holders) == ("problem", "['kept[*]']")
    assert any(limit.startswith("Memory was short") for limit in limits)


def test_with_no_memory_to_spare_there_is_no_scan_and_no_ok(launch):
    verdict, _, *limits = launch(large_heaps.short_of_memory, 4, False).stdout.split("|")
    assert verdict == "unknown"
    assert any("too little free memory" in limit for limit in limits)


def test_ranks_on_one_node_share_what_is_free(launch):
    program = (large_heaps.short_of_memory, 320, False)
    assert "Memory was short" not in launch(*program).stdout
    assert "Memory was short" in launch(*program, LOCAL_WORLD_SIZE=8).stdout


def test_the_forecast_counts_what_else_is_under_the_limit(launch):
    """Three other ranks hold 3 GiB of the 8, and leak as this one does."""
    true, forecast, others = map(
        int, launch(large_heaps.one_of_four_ranks, RANK=0, WORLD_SIZE=4).stdout.split()
    )
    assert forecast == pytest.approx(true, rel=0.05) and others == 3
