"""`tensorblame run` as a stand-in for `python`, and bad input to the command line."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from support import PROGRAMS, ROOT, cli, python, run_script, script
from support.excerpts import blocks, is_excerpt


@pytest.mark.parametrize(
    "command", [["job/train.py", "-o", "--json", "x"], ["-m", "job.train", "--help"], ["job"]]
)
def test_the_program_sees_what_python_would_show_it(tmp_path, command):
    (tmp_path / "job").mkdir()
    for name in ("train.py", "__main__.py"):
        shutil.copy(PROGRAMS / "cli/self_portrait.py", tmp_path / "job" / name)
    expected = python(*command, cwd=tmp_path, input="typed")
    done = cli("run", *command, cwd=tmp_path, input="typed")
    assert (done.returncode, done.stdout) == (0, expected.stdout)
    (trace,) = tmp_path.glob("*.tbt")
    assert f"tensorblame: recording to {trace.name}\n" in done.stderr
    assert "did not import torch" in done.stderr


@pytest.mark.parametrize(
    ("program", "status", "ended"),
    [
        ("raise SystemExit(0)", 0, "finished"),
        ("raise SystemExit(7)", 7, "error"),
        ("raise SystemExit('a reason')", 1, "error"),
        ("import os\ndef f(): os.chdir('/'); 1 / 0\nf()", 1, "error"),
        ("def (", 1, "error"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "error"),
    ],
)
def test_it_ends_as_under_python_and_still_reports(tmp_path, program, status, ended):
    path = script(tmp_path, program)
    expected, done = python(path), cli("run", "--json", "report.json", path, cwd=tmp_path)
    assert done.returncode == expected.returncode == status
    assert expected.stderr in done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["ended"] == ended


def test_the_example_leaks_and_the_readme_shows_its_report(tmp_path):
    example = ROOT / "examples/leaky_training.py"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    flags = ("--fail-on-leak", "-o", "run.tbt", "--html", "run.html")
    done = cli("run", *flags, example, cwd=tmp_path, env=environment)
    assert (done.returncode, done.stdout) == (3, "trained for 60 steps on cpu\n")
    (shown,) = (block for block in blocks(ROOT / "README.md", "") if block.startswith("LEAK"))
    assert is_excerpt(shown, done.stderr), done.stderr
    assert max(map(len, done.stderr.splitlines())) <= 80

    report = json.loads(cli("report", "--json", "-", "run.tbt", cwd=tmp_path).stdout)
    assert (report["schema"], report["steps"], report["oom"]) == (1, 60, None)
    (finding,) = report["findings"]
    assert finding["allocated_at"][0]["function"] == "forward"
    assert cli("report", "run.tbt", cwd=tmp_path).stdout in done.stderr

    assert "self.features(images)" in (tmp_path / "run.html").read_text()
    assert cli("report", "--html", "run.html", "--no-source", "run.tbt", cwd=tmp_path).stderr == ""
    assert "self.features(images)" not in (tmp_path / "run.html").read_text()

    fixed = ("run", "--fail-on-leak", "-o", "run.tbt", example, "--fixed")
    done = cli(*fixed, cwd=tmp_path, env=environment)
    assert (done.returncode, "OK  no leak found in 60 steps" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "name the script to run"),
        (["run", "missing.py"], "cannot run missing.py: No such file or directory"),
        (["run", "-m", "missing.part"], "cannot run missing.part: there is no module"),
        (["run", "-o", "no/run.tbt", "train.py"], "cannot write the trace no/run.tbt: No such"),
        (["run", "-o", ".", "train.py"], "cannot write the trace .: Is a directory"),
        (["run", "-o", "notes.txt", "train.py"], "notes.txt exists and is not a trace"),
        (["run", "-o", "train.py", "train.py"], "train.py exists and is not a trace"),
        (["run", "--json", "no/out.json", "train.py"], "cannot write no/out.json: No such"),
        (["run", "--json", "notes.txt", "train.py"], "notes.txt exists and is not a tensorblame"),
        (["run", "-o", "x", "--json", "x", "train.py"], "cannot be both"),
        (["run", "--html", "notes.txt", "train.py"], "notes.txt exists and is not a tensorblame"),
        (["run", "--json", "x", "--html", "./x", "train.py"], "both the JSON report and the HTML"),
        (["run", "--json", "-", "--html", "-", "train.py"], "cannot be both"),
        (["run", "--json", "", "train.py"], "--json was given an empty file name"),
        (["report", "--json", "newer.tbt", "."], "cannot be both the input and the JSON"),
        (["report", "--perfetto", "notes.txt", "."], "notes.txt exists and is not a tensorblame"),
        (["report", "."], "newer.tbt has trace format 9"),
        (["report", ROOT / "docs"], "holds no trace or snapshot"),
        (["report", "missing.tbt"], "cannot read missing.tbt: No such file or directory"),
        (["report", "notes.txt"], "notes.txt is not a tensorblame trace"),
        (["report", "/dev/null"], "is not a tensorblame trace"),
        (["report", "newer.tbt"], "newer.tbt has trace format 9"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_lost(tmp_path, arguments, message):
    files = {
        "train.py": b"print('ran')",
        "notes.txt": b"a week of results",
        "newer.tbt": b"\x89TBLAME\n\x09" + bytes(60),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_file_that_cannot_be_written_costs_no_other(tmp_path):
    path = script(tmp_path, "open('out.json', 'w').write('my results')")
    done = cli("run", "--json", "out.json", "--html", "out.html", path, cwd=tmp_path)
    assert (done.returncode, (tmp_path / "out.json").read_text()) == (2, "my results")
    assert "out.json exists and is not a tensorblame JSON report" in done.stderr
    assert "did not import torch" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("broken", "status", "written"),
    [
        ("session.conclude.report_on", 0, []),
        ("session.conclude.report_on", 7, []),
        ("session.conclude.report_sections", 0, ["out.html", "out.json"]),
        ("render.html.page.render_html", 0, ["out.json"]),
    ],
)
def test_a_fault_of_ours_costs_one_warning_and_not_the_status(tmp_path, broken, status, written):
    breaks = f"unittest.mock.patch('tensorblame.{broken}', None).start()"
    path = script(tmp_path, f"import unittest.mock\n{breaks}\nexit({status})")
    done = cli("run", "--json", "out.json", "--html", "out.html", path, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("tensorblame: could not")) == (status, 1)
    assert "Traceback" not in done.stderr
    assert sorted(file.name for file in tmp_path.glob("out.*")) == written


def test_profile_inside_run_gets_one_message(tmp_path):
    program = "import tensorblame\nwith tensorblame.profile():\n    pass"
    done = cli("run", script(tmp_path, program), cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.splitlines()[1:] == [
        "tensorblame: profile() cannot start while `tensorblame run` is recording. "
        "Recordings do not nest: keep only one of the two."
    ]


@pytest.mark.parametrize(
    ("version", "message"),
    [("2.1.0", "PyTorch 2.1.0 is too old"), ("9.0.0", "PyTorch 9.0.0 is not supported")],
)
def test_an_unsupported_pytorch_gets_one_message_and_the_job_runs(tmp_path, version, message):
    script(tmp_path, f"__version__ = {version!r}", "torch.py")
    done = cli("run", script(tmp_path, "import torch\nprint('ran')"), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert done.stderr.splitlines()[1].startswith(f"tensorblame: gave up recording: {message}")
    assert "Traceback" not in done.stderr
    assert "UNKNOWN" in done.stderr


def test_a_python_without_the_core_gets_one_message(tmp_path):
    code = "import sys; sys.modules['tensorblame._core'] = None; import tensorblame.__main__"
    done = python("-c", code, "run", script(tmp_path, ""), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "It needs Linux and CPython 3.10 to 3.14" in done.stderr


def test_packages_installed_into_a_folder_are_not_the_users(tmp_path):
    (tmp_path / "deps/maker-1.dist-info").mkdir(parents=True)
    script(tmp_path / "deps", "import torch\ndef make(): return torch.ones(1 << 18)", "maker.py")
    program = "import maker\nx = []\nfor _ in range(20):\n    x += [maker.make()]\n    maker.make()"
    path = os.pathsep.join(filter(None, [str(tmp_path / "deps"), os.environ.get("PYTHONPATH")]))
    _, report = run_script(tmp_path, program, env=os.environ | {"PYTHONPATH": path})
    (allocation,) = report["findings"][0]["allocated_at"]
    assert (allocation["file"], allocation["line"]) == (str(tmp_path / "train.py"), 4)


def test_the_programs_modules_are_not_hidden_by_ours(tmp_path):
    """Python has imported `stat` before any program starts, so that one is hidden all the same."""
    names = ("shlex", "json", "stat")
    (tmp_path / "job").mkdir()
    for name in names:
        script(tmp_path / "job", "is_mine = True", f"{name}.py")
    program = f"print([hasattr(__import__(name), 'is_mine') for name in {names}])"
    path = script(tmp_path / "job", program)
    done = cli("run", "--json", "out.json", path, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, python(path).stdout)
    assert done.stdout == "[True, True, False]\n"


def test_an_error_of_ours_in_the_program_is_an_error_like_any_other(tmp_path):
    done, report = run_script(tmp_path, "import tensorblame\ntensorblame.profile().report()")
    assert (done.returncode, report["ended"]) == (1, "error")
    assert "Traceback" in done.stderr


def test_marks_without_torch_are_not_healthy(tmp_path):
    _, report = run_script(tmp_path, "import tensorblame\n[*map(tensorblame.step(int), [1] * 30)]")
    assert (report["steps"], report["verdict"]) == (30, "unknown")


def test_a_table_of_pandas_is_not_taken_for_an_old_report(tmp_path):
    (table := tmp_path / "table.json").write_text(content := '{"schema":{"fields":[]},"data":[]}')
    done = cli("run", "--json", table, script(tmp_path, ""), cwd=tmp_path)
    assert (done.returncode, table.read_text()) == (2, content)


@pytest.mark.parametrize("name", ["", "-"])
def test_a_trace_needs_a_file(tmp_path, name):
    done = cli("run", "-o", name, script(tmp_path, ""), cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (2, ["train.py"])
    assert "-o needs the name of a file" in done.stderr


def test_a_report_that_cannot_be_printed():
    command = [sys.executable, "-m", "tensorblame", "report", ROOT / "tests/fixtures/version1.tbt"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "tensorblame: cannot print the report: No space left on device\n"


def test_a_new_users_slips_get_a_hint(tmp_path):
    path = script(tmp_path, "")
    for arguments, hint in [
        ([], "examples:"),
        (["run", "python", path], "Leave out `python`"),
        (["run", path, "--html", "out.html"], "--html goes to the program"),
        (["report", script(tmp_path, "Killed", "job.log")], "use `tensorblame explain`"),
    ]:
        assert hint in cli(*arguments, cwd=tmp_path).stderr


def test_the_version():
    version = cli("--version").stdout.split()[1]
    assert f'version = "{version}"' in (ROOT / "pyproject.toml").read_text()
