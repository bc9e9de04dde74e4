"""A program written against a release keeps working. No line of the listing may change or go."""

import functools
import json
import os
import pickle
import re

import pytest
import torch

import tensorblame
from support import MIB, ROOT, cli, python, record
from support.snapshots import event, leaking
from tensorblame.cli.inputs import Inputs

LISTING = "tests/fixtures/public_api.txt"
JSON_TYPES = {
    int: "integer",
    str: "string",
    type(None): "null",
    list: "array",
    dict: "object",
    bool: "boolean",
}


def facts(text):
    return {line for line in text.splitlines() if line and not line.startswith("#")}


PROMISED = facts((ROOT / LISTING).read_text())


@functools.cache
def listed(sort):
    """Pairs of a path, and what is said of it."""
    lines = (line.removeprefix(f"{sort} ") for line in PROMISED if line.startswith(f"{sort} "))
    return sorted(tuple(line.split(": ")) for line in lines)


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    environment = os.environ | {"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))}
    done = python(ROOT / "tests/support/public_surface.py", env=environment)
    assert done.returncode == 0, done.stderr
    return facts(done.stdout)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """A folder with the snapshots of two ranks that leak, and then run out of memory."""
    folder, snapshot = tmp_path_factory.mktemp("ranks"), leaking()
    snapshot["device_traces"][0].append(event("oom", 0, 48 * MIB, time_us=1000))
    for rank in range(2):
        (folder / f"rank{rank}.pickle").write_bytes(pickle.dumps(snapshot))
    return folder


def test_nothing_that_was_promised_has_changed_or_gone(present):
    assert sorted(PROMISED - present) == [], "programs rely on these, so put them back"


def test_whatever_is_new_is_promised_too(present):
    assert sorted(present - PROMISED) == [], f"add these to {LISTING}, or make them private"


def check(path, written, held):
    """A value in the JSON, against the listing and against the attribute that it comes from."""
    types = dict(listed("field")) | {"report": "object"}
    assert JSON_TYPES[type(written)] in types[path].split(" or "), path
    if f"{path}.*" in types:
        for key, value in written.items():
            assert (path, key) in listed("key")
            check(f"{path}.*", value, held[key])
    elif isinstance(written, dict):
        names = {p.removeprefix(f"{path}.") for p in types if p.startswith(f"{path}.")}
        names = set(filter(str.isidentifier, names))
        assert set(written) == names, path
        for name in names:
            check(f"{path}.{name}", written[name], getattr(held, name))
    elif isinstance(written, list):
        assert isinstance(held, tuple), path
        for pair in zip(written, held, strict=True):
            check(f"{path}[]", *pair)
    else:
        assert written == held, path
        assert path not in dict(listed("value")) or (path, written) in listed("value")


def test_real_reports_are_as_listed(ranks):
    def train():
        model, losses = torch.nn.Linear(4096, 1), []
        for _ in range(12):
            losses.append(model(torch.ones(64, 4096)).mean())

    recorded, merged = record(train), Inputs([str(ranks)]).report(with_charts=False)
    assert recorded.host and recorded.findings[0].stored_at
    assert merged.oom and merged.ranks and merged.devices[0].accounts_at_end
    assert isinstance(recorded, tensorblame.Report)
    assert isinstance(recorded.findings[0], tensorblame.Finding)
    for report in (recorded, merged):
        written = json.loads(report.to_json())
        assert ("report.schema", str(written.pop("schema"))) in listed("value")
        check("report", written, report)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["."], 0), (["--no-such-option", "."], 2), (["missing"], 2), (["--fail-on-leak", "."], 3)],
)
def test_exit_statuses(ranks, arguments, status):
    assert cli("report", *arguments, cwd=ranks).returncode == status


def words_in_code(page, *headings):
    """What a page has in backticks or a code block, under these headings or anywhere."""
    sections = re.split(r"^#+ (.*)\n", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    texts = dict(zip(sections[1::2], sections[2::2], strict=True))
    text = "".join(texts[heading] for heading in headings) or "".join(sections)
    code = [found[1] for found in re.findall(r"(`+)(.*?)\1", text, re.DOTALL)]
    return {*code, *re.findall(r"[\w-]+", " ".join(code))}


# For the fields under each path, the sections of the reference. The first match counts.
SECTIONS = {
    r"fit\.": ["JSON of fit"],
    r"diff\.": ["JSON of diff", "JSON"],
    r"attach\.holders(\[\])?$": ["JSON of explain and attach"],
    r"holders\(\)|attach\.": ["What holds memory right now"],
    r"report\.(oom\.largest|devices\[\]\.peak\.tensors)\[\]\.": ["The largest tensors"],
    r"report\.oom\.": ["The post-mortem"],
    r"report\.findings\[\]\.|.*\.(lines\[\]|launched_at)\.": ["Findings"],
    r"report\.devices\[\]\.": ["Devices"],
    r"report\.host\.": ["Host"],
    r"report\.ranks\[\]\.": ["Ranks", "JSON"],
    r"report\.processes\[\]\.": ["Processes", "JSON"],
    r"report\.": ["JSON"],
}
# The values that a guide explains, by their field's name.
GUIDES = {"kind": "memory-grows.md", "cause": "does-not-fit.md", "categories": "does-not-fit.md"}


def test_the_manual_has_every_field_and_value():
    def name(path):
        return path.rpartition(".")[2].strip("[]*")

    def documented(path, word):
        if word != name(path) and name(path) in GUIDES:
            return words_in_code(GUIDES[name(path)])
        headings = next(SECTIONS[start] for start in SECTIONS if re.match(start, path))
        return words_in_code("reference.md", *headings)

    wanted = [(path, name(path)) for path, _ in listed("field")] + listed("value") + listed("key")
    missing = [
        (path, word)
        for path, word in wanted
        if word and path != "report.schema" and word not in documented(path, word)
    ]
    assert not missing, str(missing)
