"""What a trace and the reports give away, and who can read a trace."""

import base64
import re
import stat
import struct
import zlib

import pytest

from support import cli

# No secret is in the source, which the page quotes.
PROGRAM = """
    secret = os.environ["API_TOKEN"]
    number = int(os.environ["PIN"])

    class Client:
        def __init__(self):
            self.password, self.environment, self.argv = secret, dict(os.environ), sys.argv

        def __repr__(self):
            return secret

    def main(token=secret):
        train, kept = trainer(), {"by name": []}
        for _ in range(14):
            train()
            as_bytes = torch.tensor(list(secret.encode()), dtype=torch.uint8).repeat(1 << 13)
            as_numbers = torch.full((1 << 14,), number)
            kept["by name"].append((as_bytes, as_numbers, as_bytes.numpy(), token * 9999, Client()))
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
    names = {"tbt": b"by name", "json": b"by name", "html": b"by name", "perfetto": b"job.py"}
    for suffix, name in names.items():
        content = inflated((tmp_path / f"run.{suffix}").read_bytes())
        assert name in content, suffix
        assert [secret for secret in secrets if secret in content] == [], suffix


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
