"""A child that uses the GPU is recorded as the main process would be."""

from support import MIB, PROGRAMS


def test_a_fork_that_starts_cuda_and_has_a_worker(json_report_on):
    report = json_report_on(PROGRAMS / "cuda/forked_job.py")
    (leak,) = report["findings"]
    assert (leak["device"], leak["holder"], leak["bytes_per_step"]) == ("cuda:0", "kept[*]", MIB)
    assert [process["role"] for process in report["processes"]] == ["child", "main", "worker"]
    assert report["devices"][0]["kernel_launches"] > 14
    assert report["processes"][0]["peak_bytes"] == report["devices"][0]["peak_bytes"]
