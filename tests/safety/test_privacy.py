"""What a trace and the reports give away, and who can read a trace."""

import base64
import json
import re
import stat
import struct
import zlib

import pytest

from programs.safety import privacy
from support import PROGRAMS, cli, script

pytestmark = pytest.mark.whole_heap

SECRET, PIN = "correct-horse-battery", 7_391_846_250_173


def inflated(content):
    """The content, and all that is packed into it as zlib, gzip or base 64."""
    parts = [content]
    for match in re.finditer(rb"[A-Za-z0-9+/]{64,}", content):
        parts.append(base64.b64decode(match[0][: len(match[0]) // 4 * 4]))
    for part in parts.copy():
        for match in re.finditer(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08", part):
            try:
                parts.append(zlib.decompressobj(47).decompress(part[match.start() :]))
            except zlib.error:
                continue
    return b"\0".join(parts)


def test_no_value_argument_or_variable_is_given_away(launch_recorded, tmp_path):
    flags = ("--full", "--json", "run.json", "--html", "run.html")
    program = PROGRAMS / "safety/secret_values.py"
    launch_recorded(program, f"--key={SECRET}", flags=flags, status=1, API_TOKEN=SECRET, PIN=PIN)
    assert cli("report", "--perfetto", "run.perfetto", "run.tbt", cwd=tmp_path).returncode == 0
    secrets = [SECRET.encode(), str(PIN).encode(), struct.pack("<q", PIN), b"--key"]
    # That the search finds these shows that it sees into each file.
    names = {
        "tbt": b"by_name",
        "json": b"by_name",
        "html": b"by_name",
        "perfetto": b"secret_values.py",
    }
    for suffix, name in names.items():
        content = inflated((tmp_path / f"run.{suffix}").read_bytes())
        assert name in content, suffix
        assert [secret for secret in secrets if secret in content] == [], suffix


def outputs_of(done, folder):
    """Everything that a run gave out, by where."""
    files = {path.name: inflated(path.read_bytes()) for path in folder.glob("run.*")}
    return {"printed": (done.stdout + done.stderr).encode(), **files}


def assert_in_no_output(outputs, *secrets):
    assert [(at, s) for at in outputs for s in secrets if s.encode() in outputs[at]] == []


def holders_of(folder):
    findings = json.loads((folder / "run.json").read_text())["findings"]
    return {finding["holder"]: finding["bytes_per_step"] for finding in findings}


FILES = ("--json", "run.json", "--html", "run.html")


def test_a_key_that_is_data_is_in_no_output(launch_recorded, tmp_path):
    data = {"TOKEN": "hf_FAKETOKEN", "WHO": "fakeuser", "PROMPT": "FAKENAME is ill", "CARD": PIN}
    done = launch_recorded(PROGRAMS / "safety/secret_keys.py", flags=FILES, **data)
    assert_in_no_output(
        outputs_of(done, tmp_path), *map(str, data.values()), "swordfish", "sk-live"
    )
    holders = holders_of(tmp_path)
    del holders[next(name for name in holders if name.startswith("Net."))]
    assert {name: rate >> 18 for name, rate in holders.items()} == {
        "by_card[*][*]": 2,
        "sessions[*][*]": 3,
        "history['val_loss'][*]": 4,
        "also[*][*]": 5,
        "globals()[*][*]": 6,
    }


# Its exact text is what is tested.
SOURCE = '''
    import torch
    from programs.jobs import trainer
    """A docstring
    FAKEDOCSTRING
    that the excerpt cuts through."""
    def fetch(key): return torch.ones(1 << 18)  # FAKECOMMENT
    WANDB_API_KEY = "FAKEKEY0123456789"
    train, first, second = trainer(), [], []
    for _ in range(14):
        train()
        first.append(fetch(key=f"FAKE{_}FIELD")[:1])
        output = torch.ones(1 << 18, device="cpu") * len(b"FAKEBYTES") * 7391846250173
        second.append(output[:1])
'''


def test_quoted_source_has_no_secret_and_can_be_left_out(launch_recorded, tmp_path):
    program = script(tmp_path, SOURCE, "job.py")
    outputs = outputs_of(launch_recorded(program, flags=FILES), tmp_path)
    assert_in_no_output(outputs, "FAKEKEY", "FAKEDOC", "FAKECOM", "FIELD", "FAKEBYTES", str(PIN))
    quotes = ["torch.ones(1", "second.append(", "Store output[:1].clone()"]
    for place in ("printed", "run.json", "run.html"):
        assert [quote for quote in quotes if quote.encode() not in outputs[place]] == [], place
    assert b"WANDB_API_KEY = " in outputs["run.html"]
    holders = holders_of(tmp_path)

    for done in (
        lambda: cli("report", "--no-source", "--json", "run.json", "run.tbt", cwd=tmp_path),
        lambda: cli("report", "--no-source", *FILES, ".", cwd=tmp_path),
        lambda: launch_recorded(program, flags=("--no-source", *FILES)),
    ):
        (tmp_path / "run.html").unlink(missing_ok=True)
        assert_in_no_output(outputs_of(done(), tmp_path), *quotes, "WANDB_API_KEY")
        assert holders_of(tmp_path) == holders


def test_an_errors_message_keeps_only_its_figures(launch_recorded, tmp_path):
    done = launch_recorded(
        privacy.secrets_in_errors, flags=FILES, status=1, URL="s3://me:FAKEPASSWORD@bucket/x"
    )
    done.stderr = re.sub(r"(?m)^(RuntimeError: |    raise ).*", "", done.stderr)  # Python's own
    assert_in_no_output(outputs_of(done, tmp_path), "FAKEPASSWORD", "FAKEBEARER")
    assert "gave up inspecting modules: ValueError(no ... from ...) at privacy.py:" in done.stderr
    assert "the error: out of memory: 512 bytes for ..." in done.stderr


@pytest.mark.parametrize("before", ["nothing", "an empty file", "a trace", "a link"])
def test_only_the_owner_can_read_a_trace(launch, tmp_path, before):
    path = tmp_path / "run.tbt"
    if before == "a link":
        path.symlink_to("target")
    if before != "nothing":
        path.write_bytes(b"\x89TBLAME\n" if before == "a trace" else b"")
        path.chmod(0o666)
    assert launch(privacy.mode_of_the_trace).stdout == "0o600\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
