"""`tensorblame diff` on snapshots, alone and as the ranks of a job, and its errors."""

import json
import pickle
import sys
import typing

import pytest

from support import snapshots
from support.snapshots import MIB
from tensorblame.cli.main import main
from tensorblame.model.diff import Blindness, CaveatCode
from tensorblame.wording.diff import BLINDNESS, CAVEATS


@pytest.fixture
def diff(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def diff(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["tensorblame", "diff", *arguments])
        assert main() == status
        output = capfd.readouterr()
        return json.loads(output.out) if "-" in arguments else output.out + output.err

    return diff


def dump(path, *blocks, root="/job", device=0):
    """Each block is MiB, a function and a line."""
    events, listed, offset = [snapshots.event("segment_alloc", 0, snapshots.SEGMENT)], [], 0
    for size, function, line in blocks:
        stack = snapshots.frames((f"{root}/train.py", function, line))
        events.append(snapshots.event("alloc", offset, size * MIB, stack))
        listed.append((size * MIB, "active_allocated", stack))
        offset += size * MIB
    segments = [snapshots.segment(*listed, device=device)]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        pickle.dumps({"segments": segments, "device_traces": [[]] * device + [events]})
    )


def changes(result):
    lines = result["devices"][0]["lines"]
    return [(line["old_line"], line["line"], line["change_bytes"] // MIB) for line in lines]


BLOCKS = [(2, "main", 3), (4, "main", 4), (8, "main", 6)]


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([(2, "run", 13), (4, "run", 14), (8, "run", 16)], []),
        ([(8, "main", 3), (2, "main", 4), (4, "main", 6)], []),
        ([(2, "main", 3), (6, "main", 4), (4, "main", 5), (8, "main", 7)], [(None, 4, 6)]),
        ([(2, "main", 3), (8, "main", 5)], [(4, None, -4)]),
        ([(2, "main", 5), (10, "main", 6), (8, "main", 8)], [(4, 6, 6)]),
        ([(4, "main", 4), (8, "main", 5), (16, "main", 7)], [(6, 7, 8), (4, 5, 4), (3, 4, 2)]),
    ],
    ids=["renamed", "reordered", "inserted", "removed", "grown", "all doubled"],
)
def test_lines_are_known_with_no_source(diff, tmp_path, blocks, expected):
    dump(tmp_path / "old.pickle", *BLOCKS)
    dump(tmp_path / "new.pickle", *blocks, root="/ci/checkout")
    result = diff("--json", "-", "old.pickle", "new.pickle")
    assert (changes(result), result["comparable"]) == (expected, True)
    assert {line["file"] for line in result["devices"][0]["lines"]} <= {"/ci/checkout/train.py"}


def test_a_run_on_another_gpu_is_compared_and_said_to_be(diff, tmp_path):
    dump(tmp_path / "old.pickle", *BLOCKS)
    dump(tmp_path / "new.pickle", *BLOCKS, device=1)
    text = diff("old.pickle", "new.pickle")
    assert text.startswith("SAME  cuda:1 peaks at 14.0 MiB, as before\n")
    assert "cuda:1 in NEW is compared with cuda:0 in OLD." in text


def test_a_run_with_more_gpus_is_not_comparable(diff, tmp_path):
    dump(tmp_path / "old.pickle", *BLOCKS)
    for rank in range(2):
        dump(tmp_path / f"new/dump.rank{rank}.pickle", *BLOCKS, device=rank)
    result = diff("--json", "-", "old.pickle", "new")
    assert not result["comparable"]
    assert "Only NEW used cuda:1." in result["limits"]


def test_a_job_is_compared_by_its_fullest_rank_on_each_device(diff, tmp_path):
    for rank in range(3):
        dump(tmp_path / f"old/dump.rank{rank}.pickle", *BLOCKS)
        extra = [(20, "save", 30)] * (rank == 1)
        dump(tmp_path / f"new/dump.rank{rank}.pickle", *BLOCKS, *extra)
    result = diff("--json", "-", "old", "new")
    assert (changes(result), result["comparable"]) == ([(None, 30, 20)], True)
    assert result["devices"][0]["new_rank"] == 1
    (tmp_path / "new/dump.rank2.pickle").unlink()
    assert "NOT COMPARABLE" in (text := diff("old", "new"))
    assert "OLD has 3 ranks, and NEW has 2." in text


def test_bad_input_gets_a_clear_error_and_no_file_is_lost(diff, tmp_path):
    dump(tmp_path / "a.pickle", *BLOCKS)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    for arguments, error in {
        ("a.pickle", "b.tbt"): "cannot read b.tbt: No such file",
        ("notes.txt", "a.pickle"): "notes.txt is not a tensorblame trace",
        ("a.pickle", "empty"): "the folder empty holds no trace or snapshot",
        ("", "a.pickle"): "OLD is an empty file name",
        ("--json", "a.pickle", "a.pickle", "a.pickle"): "cannot be both the input and the JSON",
        ("--html", "notes.txt", "a.pickle", "a.pickle"): "so it is left as it is",
    }.items():
        assert error in diff(*arguments, status=2)
    for _ in range(2):  # its own files are replaced
        diff("--json", "diff.json", "--html", "diff.html", "a.pickle", "a.pickle")


def test_each_code_has_its_sentence():
    assert set(CAVEATS) == set(typing.get_args(CaveatCode))
    assert set(BLINDNESS) == set(typing.get_args(Blindness))
