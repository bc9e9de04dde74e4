"""The categories of DDP and FSDP on real ranks, against sizes that follow from the model."""

import json

import pytest
import torch

from programs.job import wrapped
from programs.job.wrapped import LAYERS, STEPS, WIDTH
from tensorblame.analysis.run_index import RunIndex
from tensorblame.formats.tbt.reader import read_trace

LAYER = WIDTH * WIDTH * 4
MODEL = LAYERS * LAYER
SHARDED = {"parameter shards": MODEL // 2, "gradients": MODEL // 2, "optimizer state": MODEL}
WHOLE = {"parameters": MODEL, "gradient buckets": MODEL, "optimizer state": 2 * MODEL}
# At the peak, which is in the forward pass of the last layer.
CATEGORIES = {
    "ddp": WHOLE | {"gradients": MODEL},
    "ddp-views": WHOLE,
    "fsdp1": SHARDED | {"gathered parameters": LAYER},
    "fsdp1-late": SHARDED | {"gathered parameters": MODEL},
    # The buffer that a layer was gathered into lasts until the next layer's turn.
    "fsdp2": SHARDED | {"gathered parameters": 2 * LAYER},
    "fsdp2-late": SHARDED | {"gathered parameters": MODEL + LAYER},
}
RUNNABLE = [name for name in CATEGORIES if "ddp" in name or torch.__version__ >= "2.9"]


@pytest.fixture(scope="module")
def folder_of(launcher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wrapped")
    launcher.run(folder, wrapped.jobs, *RUNNABLE, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")

    def folder_of(name):
        if name not in RUNNABLE:
            pytest.skip("an older FSDP needs a GPU")
        stderr = (folder / name / "stderr").read_text()
        assert (folder / name / "status").read_text() == "0\n" and "gave up" not in stderr, stderr
        return folder / name

    return folder_of


def report_in(folder, run):
    return json.loads((folder / f"{run}.json").read_text())


def of_the_model(categories):
    """Leaves out the batch's few rows, and the burst."""
    large = {name: count for name, count in categories.items() if LAYER // 4 < count < 4 * MODEL}
    return pytest.approx(large, abs=1024)


@pytest.mark.parametrize("name", CATEGORIES)
def test_a_healthy_job_and_its_peak(folder_of, name):
    report = report_in(folder_of(name), "healthy")
    assert (report["verdict"], report["steps"], report["findings"]) == ("healthy", STEPS, [])
    assert of_the_model(report["devices"][0]["peak"]["categories"]) == CATEGORIES[name]


@pytest.mark.parametrize("name", ["ddp", "ddp-views"])
def test_ddps_buckets_count_once_in_the_fixed_bytes(folder_of, name):
    fixed = report_in(folder_of(name), "failed")["oom"]["fixed_bytes"]
    assert fixed == pytest.approx(sum(CATEGORIES[name].values()), abs=64)


@pytest.mark.parametrize("name", ["fsdp1", "fsdp2"])
def test_a_sharded_job_that_fails_in_its_first_recorded_step(folder_of, name):
    assert report_in(folder_of(name), "failed")["oom"]["fixed_bytes"] is None
    run = RunIndex(read_trace(str(folder_of(name) / "failed.rank0.tbt")))
    assert of_the_model(run.composer.at_refusal("cpu").categories) == CATEGORIES[name]


@pytest.mark.skipif("fsdp1" not in RUNNABLE, reason="an older FSDP needs a GPU")
@pytest.mark.parametrize("parameters", ["flat", "originals"])
def test_the_fix_for_a_deleted_fsdp_model_frees_it(launch, tmp_path, parameters):
    def fixes(empties):
        launch(
            wrapped.deleted, parameters, empties, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES=""
        )
        return {finding["fix"] for finding in report_in(tmp_path, "deleted")["findings"]}

    (fix,) = fixes("leaves")
    assert "untyped_storage().resize_(0)" in fix and "gc.collect()" not in fix
    assert fixes("empties") == set()
