"""Each way to install it, as a user would. `make test-install` runs these."""

import html
import importlib.metadata
import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from environment import Environment, run

HOLDER = "trainer.history['val_loss'][*].grad_fn"
LOG = "CUDA out of memory. Tried to allocate 90.00 GiB (GPU 0; 15.78 GiB total capacity; 1.00 GiB \
already allocated; 13.50 GiB free; 1.00 GiB reserved in total by PyTorch)"
GROWS_WITH_ITS_BATCH = """
import os, sys, torch
os.system("echo started > log.txt")
model = torch.nn.Linear(8, 1)
for step in range(3):
    model(torch.ones(int(sys.argv[1]), 25 << 20)[:, :8]).sum().backward()
"""


def run_example(environment, checkout, torch_folder):
    """Returns the version of PyTorch that it ran on."""
    example = checkout / "examples/leaky_training.py"
    with environment.borrowing(torch_folder) as seen:
        done = environment.tensorblame("run", "--fail-on-leak", "-o", "run.tbt", example, status=3)
    assert f"held by    {HOLDER}\n" in done.stderr
    files = [Path(file) for file in seen["files"] if file]
    assert any(file.suffix == ".so" for file in files)
    assert [file for file in files if not file.is_relative_to(environment.packages)] == []
    return seen["torch"]


# The wheel is built from the sdist, which pip installs in the last test.
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_it_installs_without_torch_and_names_the_holder(kind, installed, checkout, other_torch):
    environment = installed(kind)
    assert "No module" in run(environment.python, "-c", "import torch", status=1).stderr
    run_example(environment, checkout, other_torch)

    # With torch gone again, nothing can stand in for a dependency that is not declared.
    done = environment.tensorblame("report", "--json", "-", "--html", "run.html", "run.tbt")
    assert [finding["holder"] for finding in json.loads(done.stdout)["findings"]] == [HOLDER]
    page = html.unescape((environment.folder / "run.html").read_text())
    assert HOLDER in page
    assert "Plotly" in page
    assert "IN BOTH" in environment.tensorblame("diff", "run.tbt", "run.tbt").stdout
    assert "request-too-big" in environment.tensorblame("explain", "-", stdin=LOG).stdout


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_fit_finds_a_batch_and_leaves_the_files(kind, installed, other_torch):
    environment = installed(kind)
    (environment.folder / "grow.py").write_text(GROWS_WITH_ITS_BATCH)
    (log := environment.folder / "log.txt").write_text("mine")
    options = ("--json", "-", "--no-remedies", "--memory", "900MiB")
    with environment.on_path(other_torch):
        done = environment.tensorblame("fit", *options, "grow.py", "{batch}")
    assert 1 <= json.loads(done.stdout)["largest"] < 9  # of 100 MiB each, beside PyTorch
    assert log.read_text() == "mine"


def test_the_same_wheel_runs_on_a_second_pytorch(installed, checkout, other_torch):
    [other] = importlib.metadata.distributions(name="torch", path=[str(other_torch)])
    own = importlib.metadata.distribution("torch")
    version = run_example(installed("wheel"), checkout, own.locate_file(""))
    assert version.split(".")[:2] != other.version.split(".")[:2], "Set OTHER_TORCH to another."


def test_the_wheel_has_every_file_of_the_package_and_no_other(sources, checkout):
    listing = run("git", "ls-files", cwd=checkout / "python").stdout.split()
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    core, guard = sorted(name for name in shipped if name.endswith(".so"))
    assert shipped == {core, guard, *listing}
    assert guard == core.replace("_core", "_guard")
    assert {"tensorblame/py.typed", "tensorblame/_core.pyi"} <= shipped


def test_the_wheel_is_manylinux_and_links_only_the_c_library(sources, installed):
    audit = " ".join(
        run(sys.executable, "-m", "auditwheel", "show", sources["wheel"]).stdout.split()
    )
    assert re.search(r'consistent with the following platform tag: "manylinux_', audit), audit

    [core] = installed("wheel").packages.glob("tensorblame/_core.*.so")
    with core.open("rb") as file:
        elf = ELFFile(file)
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        symbols = [symbol.name for symbol in elf.get_section_by_name(".dynsym").iter_symbols()]
    assert "libc.so.6" in needed
    assert [name for name in needed if not re.match(r"lib(c|m|dl|pthread|gcc_s)\.|ld-", name)] == []
    assert [name for name in symbols if re.match(r"_Z|cu[A-Z]|cuda|cupti|nvml", name)] == []


def test_the_stubs_match_the_extension(installed, tmp_path):
    # Apart from the rest of the package, which would have mypy read all of PyTorch.
    package = tmp_path / "tensorblame"
    package.mkdir()
    (package / "__init__.py").touch()
    for file in installed("wheel").packages.glob("tensorblame/_core.*"):
        shutil.copy(file, package)
    aliases = re.findall(r"^(\w+): TypeAlias", (package / "_core.pyi").read_text(), re.MULTILINE)
    (tmp_path / "only-types").write_text("".join(f"tensorblame._core.{name}\n" for name in aliases))
    stubtest = (sys.executable, "-m", "mypy.stubtest", "--allowlist", "only-types")
    run(*stubtest, "tensorblame._core", cwd=tmp_path)


def test_without_a_core_it_explains_logs_and_says_what_else_is_missing(sources, tmp_path):
    environment = Environment(tmp_path, sources["sdist"], TENSORBLAME_NO_CORE="1", CC="false")
    assert "request-too-big" in environment.tensorblame("explain", "-", stdin=LOG).stdout
    (tmp_path / "train.py").touch()
    assert "the C core is not built" in environment.tensorblame("run", "train.py", status=2).stderr
    assert re.search("FAILED +C core", environment.tensorblame("doctor", status=1).stdout)
