"""What we ask of gzip, msgspec and wcwidth, beyond what each does by itself."""

import gzip
import json
import random
import sys
import zlib

import pytest

from support import cli, python
from tensorblame.errors import TensorblameError
from tensorblame.explain.input import CHUNK, chunks_of
from tensorblame.formats.tbt.notes import read_notes
from tensorblame.model.run_info import RUN_KEY, RunInfo, pack
from tensorblame.render import columns

NOISE = random.Random(0).randbytes(3 * CHUNK)  # it does not pack


def unpacked(folder, content):
    (folder / "log").write_bytes(content)
    return b"".join(chunks_of(str(folder / "log")))


def test_a_cut_gzip_file_gives_all_that_it_has(tmp_path):
    packed = gzip.compress(NOISE.hex().encode())
    for cut in (2, 9, 200, CHUNK - 1, CHUNK, CHUNK + 1, len(packed) - 8, len(packed) - 1):
        expected = zlib.decompressobj(wbits=31).decompress(packed[:cut])
        assert unpacked(tmp_path, packed[:cut]) == expected


def test_a_gzip_member_may_begin_anywhere_about_the_first_chunks_end(tmp_path):
    for length in range(CHUNK - 50, CHUNK):
        packed = gzip.compress(NOISE[:length], 0) + gzip.compress(b"end")
        assert unpacked(tmp_path, packed) == NOISE[:length] + b"end"


@pytest.mark.parametrize("place", [2, 10, -6], ids=["header", "data", "checksum"])
def test_damaged_gzip_is_named(tmp_path, place):
    packed = bytearray(gzip.compress(b"step\n" * 1000))
    packed[place] ^= 0xFF
    with pytest.raises(TensorblameError, match="its gzip data is damaged"):
        unpacked(tmp_path, packed)


def notes_with(**fields):
    text = json.dumps({"is_redacted": True, **fields})
    return read_notes({RUN_KEY: zlib.compress(text.encode())}, 0)


def test_a_note_keeps_undecodable_paths_and_large_numbers():
    path = "/data/\udcff.py"
    info = RunInfo(path, origins=[(path, 0)], fingerprints={path: (1 << 128) - 1}, is_redacted=True)
    assert read_notes({RUN_KEY: pack(info)}, 0) == (info, [], [], {})


def test_a_note_may_have_fields_of_a_later_release():
    notes = notes_with(rank=1, added_later=[{}])
    assert (notes.info.rank, notes.damage) == (1, [])


@pytest.mark.parametrize(
    "fields",
    [
        *({"rank": value} for value in (1 << 128, -(1 << 128), True, 1.5, "1")),
        *({"started": value} for value in (float("nan"), float("inf"), 1e300)),
        {"origins": [["a", 0, 0]]},
        {"role": "\udcff"},
        {"failure": {}},
    ],
    ids=ascii,
)
def test_a_note_with_an_unsound_value_is_left_out(fields):
    notes = notes_with(**fields)
    assert (notes.info, [limit.code for limit in notes.damage]) == (RunInfo(), ["note-damaged"])


def test_widths_count_columns():
    assert [columns.width(text) for text in ("loss", "検証", "e\u0301")] == [4, 4, 1]
    assert columns.shortened("検証損失" * 3, 10) == "検証損..."


def test_text_still_fits_if_wcwidth_cannot_be_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "wcwidth", None)
    monkeypatch.setattr(columns, "_measurer", columns._measurer.__wrapped__)
    assert [columns.width(text) for text in ("a検証", "é")] == [5, 2]


def test_no_library_is_imported_before_it_is_needed():
    program = """
import sys, tensorblame
names = {"msgspec", "typing_extensions", "wcwidth"} - set(sys.modules)
with tensorblame.profile():
    print(names & set(sys.modules))
print("wcwidth" in sys.modules)
"""
    assert python("-c", program).stdout == "set()\nFalse\n"


def test_no_library_runs_a_file_beside_the_script(tmp_path):
    for name in ("decimal", "secrets"):
        (tmp_path / f"{name}.py").write_text(f"print('own {name}')")
    program = "import decimal\nfrom tensorblame.render.columns import width\nprint(width('検'))"
    (tmp_path / "job.py").write_text(program)
    done = cli("run", "job.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "own decimal\n2\n")
    assert "did not import torch" in done.stderr
