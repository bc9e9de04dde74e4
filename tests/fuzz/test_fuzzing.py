"""Short seeded runs of the fuzzers, and hostile input under a cap on memory and processor time."""

import gzip
import json
import pickle
import resource
import struct
from collections import Counter

import pytest

from fuzz import fuzzing
from support import cli
from support.snapshots import MIB, leaking, segment
from tensorblame.errors import TensorblameError
from tensorblame.formats.opening import open_run
from tensorblame.formats.snapshot import layout as snapshot_layout
from tensorblame.formats.snapshot import pickle_data as snapshot_pickle
from tensorblame.formats.snapshot import segments as snapshot_segments

START = b"\x80\x04"


def test_odd_snapshots(tmp_path):
    outcomes = Counter(fuzzing.outcome("snapshot", seed, tmp_path) for seed in range(600))
    assert {"refused", "problem", "unknown"} <= outcomes.keys()


def test_odd_logs(tmp_path):
    outcomes = Counter(fuzzing.outcome("log", seed, tmp_path) for seed in range(600))
    assert {"refused", "nothing", "capacity", "fragmentation", "host-memory"} <= outcomes.keys()


def test_a_snapshot_cut_anywhere_is_refused():
    content = pickle.dumps(leaking(1))
    for length in range(len(content)):
        with pytest.raises(snapshot_pickle.BadSnapshot, match=r"cut off|damaged"):
            snapshot_pickle.decode(content[:length])


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 * MIB, 400 * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))  # a hang is killed

    return cli(*arguments, preexec_fn=cap)


def shared_blocks():
    one = segment(*[(512, "active_allocated", [])] * 2)
    one["blocks"] = one["blocks"][:1] * (1 << 17)
    return pickle.dumps([one] * 100_000)


def shared_events():
    events = leaking()["device_traces"][0] * 2000
    return pickle.dumps({"segments": [], "device_traces": [events] * 100_000})


def doubling_key():
    """A tuple of 2**60 leaves, which the standard unpickler would set out to hash."""
    doublings = (b"h%ch%c\x86\x94" % (n, n) for n in range(60))
    return START + b")\x94" + b"".join(doublings) + b"}h\x3cNs."


BOMBS = {
    "shared blocks": (shared_blocks, "by reference"),
    "shared events": (shared_events, "by reference"),
    "doubling key": (doubling_key, "not a string"),
    "memo index": (lambda: START + b"]r\xff\xff\xff\x7f.", "memo indexes"),
    "string length": (lambda: START + b"X\xff\xff\xff\xffabc.", "cut off"),
    "bytes length": (lambda: START + b"\x8e" + struct.pack("<Q", 1 << 40), "plain data"),
    "long number": (lambda: START + b"\x8b" + struct.pack("<I", MIB) + b"9" * MIB, "plain data"),
    "nested tuples": (lambda: START + b"})" + b"\x85" * 10**7 + b"Ns.", "far more objects"),
    "nested marks": (lambda: START + b"](" * 10**6, "32 deep"),
    "empty dicts": (lambda: START + b"](" + b"}" * 10**7 + b"e.", "far more objects"),
    "wrong type": (lambda: pickle.dumps([segment(address="0x7f")]), "'address'"),
    "devices": (lambda: pickle.dumps([segment(device=1 << 60)]), "255 devices"),
    "overlap": (lambda: pickle.dumps([segment(), segment()]), "overlap"),
    "another pickle": (lambda: pickle.dumps({"epoch": 3}), "something else"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_hostile_snapshot_is_refused(tmp_path, name):
    make, words = BOMBS[name]
    (tmp_path / "s").write_bytes(make())
    done = capped("report", tmp_path / "s")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in " ".join(done.stderr.split())


@pytest.mark.parametrize(("mebibytes", "words"), [(513, "512.0 MiB"), (500, "not enough memory")])
def test_a_huge_snapshot_is_refused(tmp_path, mebibytes, words):
    with open(tmp_path / "s", "wb") as file:
        file.write(START)
        file.truncate(mebibytes * MIB)
    done = capped("report", tmp_path / "s")
    assert done.returncode == 2
    assert words in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (snapshot_pickle, "_MOST_CONTAINERS", "more than 1 lists and dicts"),
        (snapshot_layout, "_MOST_DISTINCT_FRAMES", "more than 1 distinct frames"),
        (snapshot_segments, "_MOST_AT_ONCE", "more than 1 segments or large blocks"),
    ],
)
def test_the_limits_on_counts(tmp_path, monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 1)
    (tmp_path / "s").write_bytes(pickle.dumps(leaking(30) | {"more": list(range(5000))}))
    with pytest.raises(TensorblameError, match=words):
        open_run(str(tmp_path / "s"))


def test_a_gzip_bomb_is_refused(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(bytes(16 * MIB)) * 600)
    done = capped("explain", tmp_path / "log")
    assert done.returncode == 2
    assert "600 times its size" in " ".join(done.stderr.split())


def test_long_runs_of_one_character_do_not_stall_the_log_reader(tmp_path):
    runs = [part * 60_000 + "x" for part in [*' \t\\"-[(1', "1 ", "%|"]] * 2
    (tmp_path / "log").write_text("\nTraceback\n".join([*runs, fuzzing.MESSAGES[1]]))
    done = capped("explain", "--json", "-", tmp_path / "log")
    assert json.loads(done.stdout)["oom"]["requested_bytes"] == 512 * MIB
