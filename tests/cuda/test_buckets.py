"""DDP's buckets on a GPU, where a late recording finds them among PyTorch's own blocks."""

import json

from support import PROGRAMS

MODEL = 8 * (512 * 512 + 512) * 4


def test_buckets_from_before_the_recording_are_no_workspaces(launch, tmp_path):
    launch(PROGRAMS / "cuda/wrapped.py", NCCL_SOCKET_IFNAME="lo")
    report = json.loads((tmp_path / "report.json").read_text())
    parts = {part["name"]: part["bytes"] for part in report["oom"]["fixed_parts"]}
    categories = report["devices"][0]["peak"]["categories"]
    assert categories["gradient buckets"] == parts["gradient buckets"] == MODEL
    assert report["oom"]["fixed_bytes"] - categories["workspaces"] == 5 * MODEL
