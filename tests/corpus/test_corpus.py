"""Each recorded run gives the report that it gave before."""

from dataclasses import replace

import pytest

import corpus
from tensorblame.analysis.composition import workspace_bytes
from tensorblame.model.sources import Sources
from tensorblame.report import report_on


@pytest.mark.parametrize("name", corpus.NAMES)
def test_the_report_is_unchanged(name):
    for suffix, content in corpus.reports(corpus.load(name)).items():
        expected = corpus.expected_file(name, suffix).read_text("utf-8")
        assert content == expected, "If this is intended: python tests/corpus/corpus.py update"


def fingerprints(trace):
    return [finding.fingerprint for finding in report_on(trace).findings]


def moved(frame):
    """The same frame in another checkout, seven lines further down."""
    if frame is None:
        return None
    file = frame.file.replace("/srv/project/", "/home/other/")
    return replace(frame, file=file, line=frame.line + 7, caller=moved(frame.caller))


def in_another_checkout(trace):
    sites = [replace(site, stack=moved(site.stack)) for site in trace.sites]
    for group in (group for scan in trace.scans for group in scan.groups):
        group.hop = replace(group.hop, file=group.hop.file.replace("/srv/project/", "/home/other/"))
    return replace(trace, sites=sites, sources=Sources({}))


@pytest.mark.parametrize(
    "name",
    [
        "leak_logged_metric",
        "leak_hook_that_collects",
        "leak_registered_at_exit",
        "leak_garbage",
        "leak_layers_in_a_list",
        "cuda_growth_outside_pytorch",
        "snapshot_leak",
    ],
)
def test_a_fingerprint_survives_moved_lines_another_folder_and_no_source(name):
    assert fingerprints(in_another_checkout(corpus.load(name))) == fingerprints(corpus.load(name))
    assert fingerprints(corpus.load(name))


def test_one_cause_has_one_fingerprint_and_no_other_has_it():
    first = {name: fingerprints(corpus.load(name))[0] for name in corpus.NAMES if "leak_" in name}
    assert len(set(first.values())) == len(first)
    assert fingerprints(corpus.load("cuda_logged_metric"))[0] == first["leak_logged_metric"]


def test_a_workspace_that_a_replica_takes_late_is_pytorchs_own():
    trace = corpus.load("cuda_replicas_kept_by_hook")
    site, size = next(
        (site, size)
        for site, size in trace.scans[-1].unheld
        if "replica" in trace.sites[site].roles
    )
    trace.scans[0].unheld = [*(dict(trace.scans[0].unheld) | {site: size // 2}).items()]
    assert workspace_bytes(trace)[site] == size
