"""What a trace and the reports give away, and who can read a trace."""

import base64
import json
import re
import stat
import struct
import zlib

import pytest

from support import cli

PROGRAM = """
    secret = os.environ["API_TOKEN"]
    number = int(os.environ["PIN"])

    class Client:
        def __init__(self):
            self.password, self.environment, self.argv = secret, dict(os.environ), sys.argv

        def __repr__(self):
            return secret

    def main(token=secret):
        train, kept = trainer(), {"by_name": []}
        for _ in range(14):
            train()
            as_bytes = torch.tensor(list(secret.encode()), dtype=torch.uint8).repeat(1 << 13)
            as_numbers = torch.full((1 << 14,), number)
            kept["by_name"].append((as_bytes, as_numbers, as_bytes.numpy(), token * 9999, Client()))
            kept[Client()] = kept[secret.encode()] = kept[as_numbers[0]] = as_bytes
        raise SystemExit(secret)

    main()
"""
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
    launch_recorded(PROGRAM, f"--key={SECRET}", flags=flags, status=1, API_TOKEN=SECRET, PIN=PIN)
    assert cli("report", "--perfetto", "run.perfetto", "run.tbt", cwd=tmp_path).returncode == 0
    secrets = [SECRET.encode(), str(PIN).encode(), struct.pack("<q", PIN), b"--key"]
    # That the search finds these shows that it sees into each file.
    names = {"tbt": b"by_name", "json": b"by_name", "html": b"by_name", "perfetto": b"job.py"}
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
KEYS = """
    import types
    LITERAL = "swordfish"
    token, user, card = os.environ["TOKEN"], os.environ["WHO"], int(os.environ["CARD"])
    prefix_cache = {os.environ["PROMPT"]: torch.ones(1 << 20)}
    sessions = {token: [], "sk-live-7FAKE": [], LITERAL: []}
    by_card, history = {card: []}, dict(val_loss=[])
    profile = types.SimpleNamespace(**{user: []})
    also = {token: vars(profile)[user]}
    globals()[user] = []

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.adapters = nn.ModuleDict({token: nn.Linear(8, 1 << 12)})
            setattr(self, f"{token}!", [nn.Linear(8, 8)])

    train, net = trainer(), Net()
    for _ in range(20):
        train(), net.adapters[token](torch.ones(8))
        for name in sessions:
            sessions[name].append(torch.ones(1 << 16))
        by_card[card].append(torch.ones(2 << 16))
        history["val_loss"].append(torch.ones(4 << 16))
        getattr(profile, user).append(torch.ones(5 << 16))
        globals()[user].append(torch.ones(6 << 16))
    print(tensorblame.holders())
"""


def test_a_key_that_is_data_is_in_no_output(launch_recorded, tmp_path):
    data = {"TOKEN": "hf_FAKETOKEN", "WHO": "fakeuser", "PROMPT": "FAKENAME is ill", "CARD": PIN}
    done = launch_recorded(KEYS, flags=FILES, **data)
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


SOURCE = '''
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
    outputs = outputs_of(launch_recorded(SOURCE, flags=FILES), tmp_path)
    assert_in_no_output(outputs, "FAKEKEY", "FAKEDOC", "FAKECOM", "FIELD", "FAKEBYTES", str(PIN))
    quotes = ["torch.ones(1", "second.append(", "Store output[:1].clone()"]
    for place in ("printed", "run.json", "run.html"):
        assert [quote for quote in quotes if quote.encode() not in outputs[place]] == [], place
    assert b"WANDB_API_KEY = " in outputs["run.html"]
    holders = holders_of(tmp_path)

    for done in (
        lambda: cli("report", "--no-source", "--json", "run.json", "run.tbt", cwd=tmp_path),
        lambda: cli("report", "--no-source", *FILES, ".", cwd=tmp_path),
        lambda: launch_recorded(SOURCE, flags=("--no-source", *FILES)),
    ):
        (tmp_path / "run.html").unlink(missing_ok=True)
        assert_in_no_output(outputs_of(done(), tmp_path), *quotes, "WANDB_API_KEY")
        assert holders_of(tmp_path) == holders


def test_an_errors_message_keeps_only_its_figures(launch_recorded, tmp_path):
    program = """
        from tensorblame.record.scan import models

        url = os.environ["URL"]
        def fail(*_):
            raise ValueError(f"no reply from {url}")

        models.ModelWatch._inspect = fail
        trainer()()
        raise RuntimeError(f"out of memory: 512 bytes for {url}, Bearer FAKEBEARER")
    """
    done = launch_recorded(program, flags=FILES, status=1, URL="s3://me:FAKEPASSWORD@bucket/x")
    done.stderr = re.sub(r"(?m)^(RuntimeError: |    raise ).*", "", done.stderr)  # Python's own
    assert_in_no_output(outputs_of(done, tmp_path), "FAKEPASSWORD", "FAKEBEARER")
    assert "gave up inspecting modules: ValueError(no ... from ...) at job.py:" in done.stderr
    assert "the error: out of memory: 512 bytes for ..." in done.stderr


@pytest.mark.parametrize("before", ["nothing", "an empty file", "a trace", "a link"])
def test_only_the_owner_can_read_a_trace(launch, tmp_path, before):
    path = tmp_path / "run.tbt"
    if before == "a link":
        path.symlink_to("target")
    if before != "nothing":
        path.write_bytes(b"\x89TBLAME\n" if before == "a trace" else b"")
        path.chmod(0o666)
    program = """
        os.umask(0), leave_out_heap_walks()
        with recording("run.tbt"):
            print(oct(os.stat("run.tbt").st_mode & 0o777))
    """
    assert launch(program).stdout == "0o600\n"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
