"""What a terminal shows: width, colour, progress and help, and names that stay text."""

import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
import torch
from wcwidth import wcswidth

from support import MIB, cli, record, script
from tensorblame.errors import printable

STYLE = re.compile(r"\x1b\[[\d;]*m")
NAME = "\x1b]0;title\x07\u202e" + "検証損失e\u0301" * 9


def on_terminal(*arguments, streams=("stdout", "stderr"), **variables):
    """What reaches the terminal, and what reaches stdout if that is a pipe."""
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    command = [sys.executable, *map(str, arguments)]
    ours, theirs = pty.openpty()
    ends = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | dict.fromkeys(streams, theirs)
    with subprocess.Popen(command, env=environment, **ends) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):  # its end is an error on Linux
                shown += chunk
        piped, _ = process.communicate()
    assert process.returncode == 0, shown
    return shown.decode().replace("\r\n", "\n"), (piped or b"").decode()


def verb_on_terminal(*arguments, **options):
    return on_terminal("-m", "tensorblame", *arguments, **options)


@pytest.fixture(scope="module")
def leak(tmp_path_factory):
    """A trace and its report, with a long file name, a long path and a hostile class name."""
    folder = tmp_path_factory.mktemp("leak")
    program = f"""
        def train():
            {"long_name_" * 9} = type({NAME!r}, (list,), {{}})()
            for _ in range(12):
                {"long_name_" * 9}.append(torch.ones({MIB // 4})) and {"損" * 50}
    """
    path = script(folder, program, "訓練\x1b[31m" + "x" * 90 + ".py")
    namespace = {"torch": torch}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    return folder / "run.tbt", record(namespace["train"], path=folder / "run.tbt")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_piped_report_is_plain_and_fits(leak, encoding):
    trace, report = leak
    text = cli("report", trace, env={**os.environ, "PYTHONIOENCODING": encoding}).stdout
    assert all(line.isprintable() and wcswidth(line) <= 80 for line in text.split("\n"))
    name = printable(NAME).encode(encoding, "backslashreplace").decode()
    assert report.findings[0].holder + "long_name_" in "".join(text.split())
    assert f"{name}of" in "".join(text.split())


def test_colour_is_for_terminals_that_want_it(leak):
    trace, report = leak
    shown, _ = verb_on_terminal("report", trace)
    assert re.findall(r"\x1b\[[\d;]+m(.*?)\x1b\[0m", shown) == ["LEAK", "held by", "fix"]
    assert STYLE.sub("", shown) == f"{report}\n"
    for variables in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert verb_on_terminal("report", trace, **variables) == (f"{report}\n", "")
    assert verb_on_terminal("report", trace, streams=["stderr"]) == ("", f"{report}\n")


def test_a_program_gets_colour_on_stderr_but_not_in_str():
    program = "import tensorblame\nwith tensorblame.profile() as run: pass\nprint(run.report())"
    shown, piped = on_terminal("-c", program, streams=["stderr"])
    assert shown != piped == STYLE.sub("", shown)


def test_long_reads_show_progress_on_a_terminal_only(leak, tmp_path):
    log, trace = tmp_path / "job.log", tmp_path / "long.tbt"
    log.write_bytes(b"a line of the log\n" * MIB)
    trace.write_bytes(leak[0].read_bytes())
    os.truncate(trace, 20 * MIB)
    for arguments in (["explain", log], ["report", trace], ["report", tmp_path]):
        shown, piped = verb_on_terminal(*arguments, streams=["stderr"])
        assert re.fullmatch(r"(\rreading [^\r\n]{1,71})+\r +\r", shown), shown
        done = cli(*arguments)
        assert (done.stdout, done.stderr) == (piped, "")


def test_names_in_messages_stay_text():
    assert "cannot read a\\x1b[2J\\r\\n.tbt" in cli("report", "a\x1b[2J\r\n.tbt").stderr


@pytest.mark.parametrize("verb", ["run", "report", "watch", "attach", "explain", "doctor"])
def test_help_gives_examples_and_fits(verb):
    text = cli(verb, "--help", env={**os.environ, "COLUMNS": "80"}).stdout
    assert f"tensorblame {verb}" in text.partition("examples:")[2]
    assert max(map(len, text.splitlines())) <= 80
