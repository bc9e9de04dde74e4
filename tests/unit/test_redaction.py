"""The rules for what a trace or a report may show. Every secret here is made up."""

import ast
import random
import string
import sys
import sysconfig
import textwrap
import zlib
from pathlib import Path

import pytest

from support.made_up_traces import Records
from tensorblame.analysis.holders.paths import paths_of
from tensorblame.explain.reader import read_log
from tensorblame.explain.verdict import diagnose_log
from tensorblame.formats.key_filter import KeyFilter
from tensorblame.formats.tbt.reader import read_trace
from tensorblame.model import run_info as notes
from tensorblame.model.scan import EdgeKind, Group, Hop, Scan, Share
from tensorblame.redact.messages import describe_fault, redact_message
from tensorblame.redact.names import Names
from tensorblame.redact.source import redact_code, redacted_lines
from tensorblame.redact.words import is_plain
from tensorblame.render.json_report import render_json

# Source

READABLE = """
    self.history["val_loss"].append(x.to("cuda:0").softmax(dim=-1))
    out = F.interpolate(x, size=(224, 224), mode="bilinear") * 1e-3 + 0.485
    batch = {"input_ids": ids, "crop_box": box}; self.log("margin", batch.get("crop_box"))
    kept[f"layer{index}"] = torch.einsum("bhqd,bhkd->bhqk", q, k)[: 1 << 20, :1048576]
    lr = float(os.environ["LEARNING_RATE"]) if __name__ == "__main__" else 50_257
    tokens = batch["input_ids"]; key = torch.zeros(151936, 64, pin_memory=1)
    API_KEY = os.environ["WANDB_API_KEY"]
    print("", ", ".join(names), end="\\n"); größe = d["größe"]
"""
HIDDEN = [
    ('KEY = "FAKEKEY0123"', 'KEY = "..."'),
    ("login('swordfish', user='alice')  # or FAKEKEY", 'login("...", user="...")'),
    ('x = "é" + f("#swordfish") + b"swordfish"', 'x = "é" + f("...") + "..."'),
    ('get(f"https://me:swordfish@{host}/")', 'get("...")'),
    ("get(f\"{sign('swordfish')}\")", 'get("...")'),
    ('d["sk-live-abc"], d["hf_abcdef"], d["my prompt"]', 'd["..."], d["..."], d["..."]'),
    ('d["AKIAFAKEFAKEFAKE"], d["3f9a1c7e"], d["mysecret"]', 'd["..."], d["..."], d["..."]'),
    ('h = {"Authorization": "Bearer abc"}', 'h = {"...": "..."}'),
    ('USERS = {"alice": "x", "hunter2": 1}', 'USERS = {"...": "x", "...": 1}'),
    ('API_KEYS = {\n "falcon": [7]}\nd["falcon"]', 'API_KEYS = {\n "...": [...]}\nd["falcon"]'),
    ('get(u, auth=("dev", "test12"), mode="mean")', 'get(u, auth=("...", "..."), mode="mean")'),
    ('TOKEN = "test-token-42"; dbPassword = 48213', 'TOKEN = "..."; dbPassword = ...'),
    ('c = {"password": "test", "dim": 4}', 'c = {"...": "...", "...": 4}'),
    ('requests.get("vault.corp.internal/keys/prod")', 'requests.get("...")'),
    ('keys = ["swordfish"]', 'keys = ["..."]'),
    ('os.environ.get("API_KEY", "SWORDFISH")', 'os.environ.get("API_KEY", "...")'),
    ('connect(password="test", pin=4821)', 'connect(password="...", pin=...)'),
    ('f(4111111111111111, 0xFA4E5EC2E7, "4821", 482193)', 'f(..., ..., "...", ...)'),
    ('x = ("sword"  # FAKEKEY\n     "fish")\ny', 'x = ("""...\n""")\ny'),
    ('def f():\n    """One\n    swordfish\n    """\ny', 'def f():\n    """...\n\n"""\ny'),
    ('x = [  # d[\n    "swordfish"]', 'x = [\n    "..."]'),
]


@pytest.mark.parametrize("line", textwrap.dedent(READABLE).strip().splitlines())
def test_ordinary_code_is_quoted_as_it_is(line):
    assert redact_code(line) == line


@pytest.mark.parametrize(("code", "shown"), HIDDEN)
def test_other_literals_and_comments_are_left_out(code, shown):
    assert redact_code(code) == shown


@pytest.mark.parametrize("content", [b'x = "swordfish', b"password: my swordfish", b"\xff = 1"])
def test_a_file_that_is_not_python_is_not_quoted(content):
    assert redacted_lines(content) == ()


def test_a_file_is_read_as_python_reads_it():
    content = "# coding: shift_jis\r\nx = '表'; y = 'swordfish'\r\n\fz = 1\r".encode("shift_jis")
    assert redacted_lines(content) == ("", "x = '表'; y = \"...\"", "\fz = 1")


@pytest.mark.parametrize("name", ["argparse.py", "ftplib.py", "fractions.py", "dataclasses.py"])
def test_real_code_keeps_its_lines_and_names(name):
    def names(text):
        pending, found = [ast.parse(text)], []
        while pending:
            node = pending.pop()
            found += [(node.id, node.lineno)] if isinstance(node, ast.Name) else []
            pending += [] if isinstance(node, ast.JoinedStr) else ast.iter_child_nodes(node)
        return found

    code = (Path(sysconfig.get_path("stdlib")) / name).read_text()
    assert names(redact_code(code)) == names(code)


# Names


def test_a_file_spells_its_identifiers_and_the_strings_that_it_uses_as_names():
    names = Names(b'''
history = dict(reward=[]); history["margin"]; TOKEN = "swordfish"  # remark
table = {  # of layers
    "stem2": [], "sk-live-12ab": 4111, "alice": 1}
API_KEYS = {"falcon": []}
table[f"stage{index}"]; PROMPT = """
    x.inside = y["quoted"]
"""; sign(f"{key("nested")}")''')
    kept = ["history", "reward", "margin", "stem2", "stem*", "stage*"]
    data = ["swordfish", "remark", "sk-live-*ab", "4111", "inside", "quoted", "nested", "stem3"]
    data += ["alice", "falcon"]
    assert [name for name in kept + data if name in names] == kept


def test_the_names_of_real_modules_are_plain_and_random_tokens_are_not():
    modules = "Conv2d_1a_3x3 branch3x3dbl_1 DenseReluDense embed_tokens lora_A W_QKV 12 adapter-3"
    assert all(map(is_plain, modules.split()))
    generator = random.Random(0)
    for alphabet in (string.hexdigits[:16], string.ascii_letters + string.digits, string.digits):
        tokens = ("".join(generator.choices(alphabet, k=20)) for _ in range(1000))
        assert list(filter(is_plain, tokens)) == []


# Keys


class Program:
    def __init__(self, source):
        self.cells = [source]

    def files(self, way):
        return self.cells

    def content(self, file):
        return file.encode()

    def is_at_hand(self, way):
        return True


def scan_of(*paths, file="/train.py"):
    """Each path is its hops below a global `kept`, and ends in a tensor of 100 bytes."""
    groups = [Group(-1, Hop(EdgeKind.GLOBALS, "__main__", file=file))]
    groups.append(Group(0, Hop(EdgeKind.ATTRIBUTE, "kept", "dict", "container")))
    for hops in paths:
        parent, exact = 1, ["__main__", "kept"]
        for hop in hops:
            hop, text = hop if isinstance(hop, tuple) else (hop, hop.text)
            exact = [*exact, text]
            groups.append(Group(parent, hop, exact=exact, freed_bytes=100))
            parent = len(groups) - 1
        groups[-1].shares.append(Share(-1, 100, 1, 0))
    return groups


def key(text, role="container", **fields):
    return Hop(EdgeKind.KEY, text, role=role, **fields)


def held(groups):
    return [(p.name(), p.leaf.block_bytes) for p in paths_of(Scan(groups)) if p.leaf.shares]


@pytest.mark.parametrize(
    ("hops", "name"),
    [
        ([key("margin")], "kept['margin']"),
        ([key("val_psnr")], "kept['val_psnr']"),
        ([key("swordfish_psnr")], "kept[*]"),
        ([(key("stem*"), "stem2")], "kept['stem2']"),
        ([(key("stem*"), "stem4111111111")], "kept['stem*']"),
        ([key("swordfish"), key("margin")], "kept[*]['margin']"),
        ([(key("*"), "4821")], "kept[*]"),
        ([(Hop(EdgeKind.INDEX, "*"), "7")], "kept[7]"),
        ([(Hop(EdgeKind.INDEX, "*"), "4111111111")], "kept[*]"),
        (
            [key("margin", type="list"), (Hop(EdgeKind.INDEX, "*"), "12345")],
            "kept['margin'][12345]",
        ),
        ([Hop(EdgeKind.ATTRIBUTE, "swordfish")], "kept.__dict__[*]"),
        ([Hop(EdgeKind.ATTRIBUTE, "_modules"), key("trunk")], "kept.trunk"),
        ([Hop(EdgeKind.ATTRIBUTE, "_modules"), key("hf_abcdef")], "kept[*]"),
        ([key("margin", "state_dict"), key("trunk.*.gain")], "kept['margin']['trunk.*.gain']"),
    ],
)
def test_a_key_is_kept_only_if_it_is_a_name(hops, name):
    keys = KeyFilter(
        Program('kept["margin"], kept["stem2"], "swordfish", 4821, kept[f"{p}_psnr"], "val"')
    )
    assert held(keys.apply(scan_of(hops))) == [(name, 100)]


def test_a_parameters_name_is_kept_in_any_dict():
    modules = [
        Hop(EdgeKind.ATTRIBUTE, "_modules"),
        key("trunk"),
        Hop(EdgeKind.ATTRIBUTE, "_parameters"),
    ]
    groups = scan_of([*modules, key("gain")], [key("trunk.gain")], [key("trunk.swordfish")])
    names = [name for name, _ in held(KeyFilter(Program("kept")).apply(groups))]
    assert names == ["kept.trunk.gain", "kept['trunk.gain']", "kept[*]"]


def test_replaced_siblings_add_up_unless_they_are_of_different_kinds():
    item = Hop(EdgeKind.INDEX, "*", role="tensor")
    alike = [[key(name), item] for name in ("alice", "bob")]
    groups = scan_of(*alike, [key("carol", "tensor")], [key("dave", bound=5), item])
    groups = KeyFilter(Program("kept")).apply(groups)
    assert held(groups) == [("kept[*][*]", 200), ("kept[*]", 100), ("kept[*][*]", 100)]
    assert (groups[2].members, groups[2].freed_bytes, groups[4].freed_bytes) == (2, None, 100)
    assert len({path.key for path in paths_of(Scan(groups))}) == len(groups)


def test_a_path_keeps_its_key_when_a_later_cell_spells_the_name():
    program = Program("kept")
    keys = KeyFilter(program)
    first = held(keys.apply(scan_of([key("margin")])))
    program.cells.append('kept["margin"]')
    assert held(keys.apply(scan_of([key("margin")]))) == first == [("kept[*]", 100)]


def test_other_holders_and_cycles_have_no_key_that_is_data():
    groups = scan_of([key("margin")])
    groups[0].cycle = [Hop(EdgeKind.CYCLE, "dict"), key("swordfish")]
    groups[2].other_holders = [[groups[0].hop, groups[1].hop, key("swordfish"), key("margin")]]
    groups = KeyFilter(Program('kept["margin"]')).apply(groups)
    assert "swordfish" not in repr(groups)
    assert [hop.text for hop in groups[2].other_holders[0]] == ["__main__", "kept", "*", "margin"]


@pytest.mark.parametrize(
    ("has_source", "names"),
    [
        (True, ["kept['margin']", "kept[*]", "kept.__dict__[*]", "kept.outputs"]),
        (False, ["kept[*]", "kept['val_loss']", "kept.__dict__[*]", "kept.outputs"]),
    ],
)
def test_a_trace_from_before_redaction_is_redacted_as_it_is_read(tmp_path, has_source, names):
    source, file = b'kept["margin"], kept.outputs, "swordfish"', tmp_path / "train.py"
    if has_source:
        file.write_bytes(source)
    attributes = ([Hop(EdgeKind.ATTRIBUTE, name)] for name in ("hf_swordfish", "outputs"))
    keys = ([key(name)] for name in ("margin", "swordfish", "val_loss"))
    info = notes.RunInfo(
        fingerprints={str(file): zlib.crc32(source)},
        modules={"1": "Net.hf_swordfish"},
        failure=notes.Failure("out of memory at https://me:swordfish@host"),
    )
    records = Records()
    fault = "tensorblame gave up scanning the heap: KeyError('swordfish')."
    records.note("run", notes.pack(vars(info) | {"strays": [], "limits": [fault]}))
    records.note("scan/0", notes.pack(Scan(scan_of(*keys, *attributes, file=str(file)))))
    (tmp_path / "old.tbt").write_bytes(records.file())
    trace = read_trace(str(tmp_path / "old.tbt"))
    assert trace.damage == [] and "swordfish" not in repr(trace)
    found = held(trace.scans[0].groups)
    assert ([name for name, _ in found], sum(size for _, size in found)) == (names, 500)


# Messages

ERRORS = [
    "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 1 has a total capacity of 79.15 GiB of "
    "which 3.25 MiB is free. Process 2318467 has 79.13 GiB memory in use.",
    "[enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: "
    "you tried to allocate 4503599627370496 bytes. Error code 12 (Cannot allocate memory)",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "MemoryError: Unable to allocate 74.5 GiB for an array with shape (100000, 100000) and data "
    "type float64",
    "cupy's MemoryError: Out of memory allocating 8,000,000,000 bytes (allocated so far: 0 bytes).",
    "Allocation on device 0 would exceed allowed memory. (out of memory)",
    "GET was unable to find an engine to execute this computation",
]


@pytest.mark.parametrize("message", ERRORS)
def test_the_usual_messages_are_kept_whole(message):
    assert redact_message(message) == message


@pytest.mark.parametrize(
    "secret",
    [
        "postgres://me:swordfish@db/x",
        "https://host/file?signature=swordfish",
        "password=swordfish",
        "{'api_key': 'swordfish'}",
        "Bearer swordfish",
        "Patient Swordfish coughs",
        "card 4111 1111 1111 1111",
        "4111111111111111",
    ],
)
def test_all_else_in_a_message_is_left_out(secret):
    shown = redact_message(f"out of memory on cuda:0 for {secret} with 12 MiB free")
    assert shown == redact_message(shown) == "out of memory on cuda:0 for ... with 12 MiB free"


def test_a_fault_is_named_by_its_type_and_place():
    with pytest.raises(KeyError) as raised:
        {}["swordfish"]
    line = sys._getframe().f_lineno - 1
    assert describe_fault(raised.value) == f"KeyError(...) at test_redaction.py:{line}"
    assert describe_fault(OSError(28, "", "/swordfish")) == "OSError(No space left on device)"


@pytest.mark.parametrize(("name", "shown"), [("ray::Worker", True), ("t --key=sword", False)])
def test_explain_quotes_only_a_plain_process_name(name, shown):
    log = f"KEY=sword Out of memory: Killed process 7 ({name}) total-vm:9kB, anon-rss:8kB sword"
    report = render_json(diagnose_log(read_log([log.encode()])))
    assert ("(PID 7)" in report, name in report, "sword" in report) == (True, shown, False)
