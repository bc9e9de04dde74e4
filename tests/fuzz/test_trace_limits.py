"""Absurd and hostile traces, the latter under a cap on memory and processor time."""

import json
import resource
import zlib
from collections import Counter

import pytest
import torch

from fuzz import fuzzing, trace_fuzzing
from support import MIB, cli, traced
from support.made_up_traces import GOLDEN, WORD, Records, Tag, zigzag
from tensorblame.extension import core
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model import run_info as notes
from tensorblame.model.limits import Limit
from tensorblame.model.scan import EdgeKind, Group, Hop, Scan, Share


def test_absurd_traces(tmp_path):
    verdicts = Counter(fuzzing.outcome(trace_fuzzing.NAME, seed, tmp_path) for seed in range(40))
    assert verdicts.keys() >= {"problem", "unknown"} and "refused" not in verdicts


def capped_report(tmp_path, records, *flags):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (400 * MIB, 400 * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))  # a hang is killed

    (tmp_path / "run.tbt").write_bytes(records.file())
    return cli("report", "--json", "-", *flags, tmp_path / "run.tbt", preexec_fn=cap)


def names(records, count=20_000):
    for number in range(count):
        records.string(str(number))


def long_names(records):
    # Once past the limit nothing is summed, so the bytes need not pass through the checksum.
    records.put(Tag.STRING, 9 * MIB)
    records.content += bytes(9 * MIB)


def frames(records, count=140_000):
    for caller in range(count):
        records.put(Tag.FRAME, caller, 0, 0, 1)


def sites(records, count=110_001):
    for module in range(count):
        records.put(Tag.SITE, 0, 0, module, 0, 0)


def many_notes(records):
    for number in range(65):
        records.note(str(number), b"")


@pytest.mark.parametrize(
    ("fill", "limit"),
    [
        (names, "20,000 names"),
        (long_names, "8 MiB of names"),
        (frames, "140,000 frames"),
        (sites, "110,000 sites"),
        (many_notes, "64 notes"),
    ],
)
def test_a_trace_past_a_limit_is_refused(tmp_path, fill, limit):
    fill(records := Records())
    done = capped_report(tmp_path, records)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"more than {limit}" in done.stderr


def test_a_recording_at_all_of_its_bounds_opens():
    def program():
        core.on_pause(lambda reasons: None)  # no scans
        code = compile("empty(1)", "", "exec")
        for number in range(131_000):
            name = f"{number % 17_000:0270}"
            exec(code.replace(co_filename=name, co_firstlineno=number + 1), {"empty": torch.empty})

    trace = traced(program)
    assert trace.damage == [] and len(trace.sites) > 100_000
    assert trace.info.limits[-1].code == "too-many-names"


def many_refusals(records):
    sites(records, 30_000)
    records.put(Tag.ALLOCATE, 0, 2, 4096)
    start = len(records.content)
    records.put(Tag.REFUSAL, 0, 1, 0, 0, 1)
    records.content += records.content[start:] * 2_000_000  # the checksum is wrong, to save time


def deep_stacks(records):
    frames(records, 100_000)
    for module in range(500):
        records.put(Tag.SITE, 100_000, 0, module, 0, 0)
        records.put(Tag.ALLOCATE, module, 2, 4096 * (module == 0))


def colliding_blocks(records):
    """Addresses that src/base/map.h would put in one place."""
    sites(records, 1)
    latest, inverse = 0, pow(GOLDEN, -1, WORD + 1)
    mixed = (number * inverse & WORD for number in range(2_000_000))
    for key in (value ^ value >> 29 ^ value >> 58 for value in mixed if value >> 61 == 1):
        records.put(Tag.ALLOCATE, 0, zigzag(key - latest), 4096 * (latest == 0))
        latest = key


def repeated_steps(records):
    sites(records, 30_000)
    for site in range(30_000):
        records.put(Tag.ALLOCATE, site, 2, 4096 * (site == 0))
    start = len(records.content)
    records.put(Tag.STEP, 1, 0, 0, 0, 0)
    records.content += records.content[start:] * 1_000_000


@pytest.mark.parametrize("fill", [many_refusals, repeated_steps, deep_stacks, colliding_blocks])
def test_a_small_trace_cannot_stall_the_reader(tmp_path, fill):
    fill(records := Records())
    done = capped_report(tmp_path, records)
    assert json.loads(done.stdout)["devices"][0]["live_bytes"] == 4096


def test_overlapping_kernels_cannot_stall_the_timeline(tmp_path):
    records = Records()
    records.put(Tag.SITE, 0, 1280, 0, 0, 1)
    records.put(Tag.CLOCK, 0)
    for _ in range(40_000):
        records.put(Tag.KERNEL_RAN, 0, 0, 0, 1000)
    assert capped_report(tmp_path, records, "--perfetto", tmp_path / "t.json").returncode == 0


def test_each_refusal_notes_what_its_own_space_has_live(tmp_path):
    records = Records()
    for module, space in enumerate([0, 0, 0, 256]):
        records.put(Tag.SITE, 0, space, module, 0, 0)
        records.put(Tag.ALLOCATE, module, zigzag(1), 10)
    records.put(Tag.REFUSAL, 0, 1, 0, 0, 1)
    records.put(Tag.ALLOCATE, 0, zigzag(-2), 5)  # in the place of the second site's block
    records.put(Tag.REFUSAL, 0, 1, 0, 0, 2)
    records.put(Tag.FREE, zigzag(1))
    (tmp_path / "run.tbt").write_bytes(records.file())
    trace = read_trace(str(tmp_path / "run.tbt"))
    assert [site.bytes_at_refusal for site in trace.sites] == [15, 0, 10, 0]


def test_notes_that_unpack_past_the_limits_are_left_out(tmp_path):
    records = Records()
    records.note("scan/huge", zlib.compress(bytes(33 * MIB)))
    large = zlib.compress(b'{"groups":[]' + b" " * (30 * MIB) + b"}")
    for number in range(9):
        records.note(f"scan/{number}", large)
    limits = json.loads(capped_report(tmp_path, records).stdout)["limits"]
    left_out = [limit.split("'")[2] for limit in limits if "unpack to 32.0 MiB" in limit]
    assert left_out == ["scan/huge", "scan/7", "scan/8"]


def test_a_note_that_needs_too_much_memory_is_a_clear_error(tmp_path):
    records = Records()
    records.note("run", zlib.compress(b"[" + b"[]," * (10 * MIB) + b"0]"))
    done = capped_report(tmp_path, records)
    assert done.returncode == 2 and "not enough memory" in done.stderr


def chain(length, **fields):
    return Scan([Group(parent - 1, Hop(EdgeKind.KEY, "x"), **fields) for parent in range(length)])


UNSOUND = {
    "nested": zlib.compress(b"[" * 200_000),
    "cut short": notes.pack(chain(1))[:-3],
    "text for a number": notes.pack(chain(1, items="7")),
    "number too large": notes.pack(chain(1, items=10**400)),
    "unknown site": notes.pack(chain(1, shares=[Share(0, 1, 1, 0)])),
    "no members": notes.pack(chain(1, members=0)),
    "too deep": notes.pack(chain(65)),
    "its own parent": notes.pack(Scan([Group(0, Hop(EdgeKind.KEY, "x"))])),
}


@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_note_is_left_out(tmp_path, name):
    records = Records()
    records.note("scan/0", notes.pack(chain(64)))
    records.note("scan/1", UNSOUND[name])
    (tmp_path / "run.tbt").write_bytes(records.file())
    trace = read_trace(str(tmp_path / "run.tbt"))
    assert trace.scans == [chain(64)]
    assert trace.damage == [Limit("note-damaged", "scan/1")]
