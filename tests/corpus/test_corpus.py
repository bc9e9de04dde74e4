"""Each recorded run gives the report that it gave before."""

import pytest

import corpus


@pytest.mark.parametrize("name", corpus.NAMES)
def test_the_report_is_unchanged(name):
    for suffix, content in corpus.reports(corpus.load(name)).items():
        expected = corpus.expected_file(name, suffix).read_text("utf-8")
        assert content == expected, "If this is intended: python tests/corpus/corpus.py update"
