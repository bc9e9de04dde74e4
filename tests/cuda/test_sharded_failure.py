"""What the post-mortem says under FSDP. A job that follows the advice must then run."""

import json

import pytest
import torch

from support import MIB, PROGRAMS

pytestmark = [
    pytest.mark.simulator,
    pytest.mark.skipif(torch.__version__ < "2.6", reason="fully_shard() is public from 2.6"),
]


@pytest.fixture(params=["fsdp1", "originals", "fsdp2"])
def wrapper(request):
    return request.param


@pytest.fixture
def report_on(launch, tmp_path):
    def report_on(wrapper, layers, **options):
        launch(PROGRAMS / "cuda/sharded.py", "with_options", wrapper, layers, repr(options))
        return json.loads((tmp_path / "report.json").read_text())

    return report_on


def mib_of(parts):
    return {part["name"]: round(part["bytes"] / MIB) for part in parts}


def blames_the_batch(oom):
    return any("Use a smaller batch" in line for line in oom["advice"])


def test_shards_that_fit_at_no_batch(report_on, wrapper):
    oom = report_on(wrapper, 40, optimizer="AdamW")["oom"]
    assert oom["cause"] == "capacity" and oom["summary"].startswith("no batch can fit")
    parts = mib_of(oom["fixed_parts"])
    assert (parts["parameters"], parts["gradients"], parts["AdamW state"]) == (320, 320, 640)
    assert oom["fixed_bytes"] is None and not blames_the_batch(oom)
    assert any("over 4 times as many devices" in line for line in oom["advice"])
    assert report_on(wrapper, 40, optimizer="AdamW", ranks=8)["oom"] is None


def test_a_model_that_is_gathered_whole(report_on, wrapper):
    report = report_on(wrapper, 24, by_layer=False)
    oom = report["oom"]
    assert (oom["cause"], report["findings"]) == ("capacity", [])
    assert oom["advice"][0].startswith("FSDP gathers") and not blames_the_batch(oom)
    assert mib_of(oom["fixed_parts"])["parameters"] == 192
    assert sum(mib_of(oom["batch_parts"]).values()) == 0 and not oom["in_evaluation"]
    assert report_on(wrapper, 24)["oom"] is None


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_frozen_layers_that_stay_gathered(report_on, wrapper):
    report = report_on(wrapper, 48, frozen=44, reshards=False)
    oom = report["oom"]
    assert (report["steps"], oom["step"]) == (0, 1)
    assert oom["advice"][0].startswith("FSDP gathers") and not oom["in_evaluation"]
    parts = mib_of(oom["fixed_parts"])
    assert (parts["parameters"], parts["gradients"]) == (384, 32)
    assert report_on(wrapper, 48, frozen=44)["oom"] is None


@pytest.mark.parametrize(("by_layer", "rows"), [(True, 8192), (False, 65536)])
def test_a_batch_that_is_too_large(report_on, by_layer, rows):
    oom = report_on("fsdp2", 10, rows=rows, by_layer=by_layer)["oom"]
    assert oom["advice"][0].startswith("Use a smaller batch")
    assert report_on("fsdp2", 10, rows=256, by_layer=by_layer)["oom"] is None


def test_an_earlier_flat_model_is_not_left_to_gc(report_on):
    oom = report_on("fsdp1", 32, folds=2)["oom"]
    (release,) = (line for line in oom["advice"] if "finished with a model" in line)
    assert oom["stage"] == "set-up"
    assert "untyped_storage().resize_(0)" in release and "gc.collect()" not in release
    assert report_on("fsdp1", 32, folds=2, empties=True)["oom"] is None
