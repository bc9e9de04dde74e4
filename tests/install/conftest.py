"""Builds the package from a copy of the checkout, and installs it into empty environments."""

import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
from environment import Environment, run

from support import ROOT


@pytest.fixture(scope="session")
def other_torch():
    folder = os.environ.get("OTHER_TORCH_FOLDER")
    assert folder, "These tests need a second PyTorch. Run them with `make test-install`."
    return Path(folder)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A repository of the working tree, without what earlier builds have left in it."""
    folder = tmp_path_factory.mktemp("checkout")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ("-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no")
    for command in ("init", "add --all", "commit --message=test"):
        run("git", *settings, *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="session")
def sources(checkout, tmp_path_factory):
    """What pip can be given. `build` makes the wheel from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, checkout)
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{checkout.as_uri()}"}


@pytest.fixture(scope="session")
def installed(sources, tmp_path_factory):
    return functools.cache(lambda kind: Environment(tmp_path_factory.mktemp(kind), sources[kind]))
