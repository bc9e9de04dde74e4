"""The README and the manual: links lead somewhere, and examples work as written.

The `ipython` blocks need a kernel, and are run in test_notebook.py. The walkthrough is followed in
tests/cuda/test_walkthrough.py.
"""

import re
import shlex
import subprocess
import sys

import pytest

from support import ROOT, script
from support.excerpts import BLOCK, blocks
from support.public_surface import verbs
from tensorblame.cli.main import make_parser

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMAND = re.compile(r"(?:^ *|\| |-m |\$ |/|srun .*?)tensorblame (\S.*)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    def is_sound(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not is_sound(link)] == []


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "docs"), ("docs/dev/development.md", "docs/dev")]
)
def test_every_page_is_listed(index, folder):
    index = ROOT / index
    listed = {index, *(index.parent / link for link in links(index))}
    assert listed >= set((ROOT / folder).glob("*.md"))


def spelt_out(synopsis):
    """A command line for each alternative, with everything that is optional."""
    if not (choice := re.search(r"\((.*? \| .*?)\)", synopsis)):
        return [re.sub(r"[][]|\.\.\.", "", synopsis)]
    lines = (synopsis.replace(choice[0], one) for one in choice[1].split(" | "))
    return [line for one in lines for line in spelt_out(one)]


def command_lines(text):
    """The arguments of each call of tensorblame."""
    unwrapped = re.sub(r"\\\n|\n +(?=[\[(])", " ", text)
    for synopsis in COMMAND.findall(unwrapped):
        for line in spelt_out(synopsis):
            yield shlex.split(re.split(r" [|>]", line)[0], comments=True)


def is_accepted(arguments):
    try:
        make_parser().parse_args(["4242" if word == "PID" else word for word in arguments])
    except SystemExit as ending:
        return ending.code == 0  # after --help
    return True


def test_command_lines_are_accepted():
    texts = [block for page in PAGES for block in blocks(page, "", "sh", "console")]
    texts += [parser.epilog for parser in (make_parser(), *verbs().values())]
    shown = [line for text in texts for line in command_lines(text)]
    assert {line[0] for line in shown} >= set(verbs())
    assert [line for line in shown if not is_accepted(line)] == []

    # A sentence may leave the operand out.
    spans = [span for page in PAGES for span in re.findall(r"`([^`]*)`", prose(page))]
    named = [line for span in spans for line in command_lines(" ".join(span.split()))]
    assert named
    assert [line for line in named if not any(map(is_accepted, (line, [*line, "PID"])))] == []


def test_the_synopsis_has_every_option():
    (block,) = (block for block in blocks(ROOT / "docs/reference.md", "") if "[ARGS...]" in block)
    synopsis = [*command_lines(block)]
    for verb, parser in verbs().items():
        shown = {word for line in synopsis if line[0] == verb for word in line[1:]}
        options = {flag for action in parser._actions for flag in action.option_strings}
        assert options - shown == {"-h", "--help"}, verb


@pytest.mark.parametrize("simulated", [False, True], ids=["plain", "simulator"])
def test_python_blocks_run(tmp_path, simulated):
    scripts = []
    for page in PAGES:
        for number, code in enumerate(blocks(page, "python"), 1):
            if ("cuda" in code or "gpusim" in code) == simulated:
                (folder := tmp_path / f"{page.stem}-{number}").mkdir()
                scripts.append(script(folder, code))
    assert scripts
    launcher = [ROOT / "tests/gpusim/run"] if simulated else []
    command = [*launcher, sys.executable, ROOT / "tests/support/run_examples.py", *scripts]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for path, status in zip(scripts, done.stdout.split(), strict=True):
        output = path.with_name("output").read_text()
        assert status == "0" and "Traceback" not in output, f"{path}\n{output}"
