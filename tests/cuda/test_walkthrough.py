"""Follows docs/walkthrough.md: runs its commands, applies its edits and compares its output."""

import re
import shlex
import shutil

import pytest
import torch

from support import ROOT
from support.excerpts import blocks, is_excerpt
from support.fitting import FORKING

WALKTHROUGH = ROOT / "docs/walkthrough.md"
VERSION = re.search(r"PyTorch\s+(\d+\.\d+)", WALKTHROUGH.read_text())[1]

pytestmark = pytest.mark.simulator


def commands(block):
    """Pairs of tensorblame's arguments and the output that is shown."""
    return re.findall(r"^\$ tensorblame (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def apply(diff, script):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert script.read_text().count(old) == 1
    script.write_text(script.read_text().replace(old, new))


def assert_shows(shown, output):
    if not torch.__version__.startswith(f"{VERSION}."):  # other releases allocate other sizes
        shown = f"{shown.partition('  ')[0]}  ..."
    assert is_excerpt(shown, output), output


def test_the_walkthrough_and_the_readme_show_what_happens(uncapped, tmp_path):
    script = tmp_path / "finetune.py"
    shutil.copy(ROOT / "examples/finetune.py", script)
    outputs = {}
    for block in blocks(WALKTHROUGH, "console", "diff"):
        if not block.startswith("$"):
            apply(block, script)
        for command, shown in commands(block):
            verb, *arguments = shlex.split(command)
            program = [FORKING] if verb == "fit" else ["-m", "tensorblame", verb]
            done = uncapped(*program, *arguments, status=int(shown.startswith("OUT OF MEMORY")))
            outputs[command] = done.stderr if verb == "run" else done.stdout
            assert_shows(shown, outputs[command])
    assert len(outputs) == 5

    (block,) = blocks(ROOT / "README.md", "console")
    for command, shown in commands(block):
        assert_shows(shown, outputs[command])
