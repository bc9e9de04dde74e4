"""An empty virtual environment outside the checkout, with the package installed by pip."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path


def run(*command, status=0, cwd=None, stdin="", **settings):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | {"CUDA_VISIBLE_DEVICES": ""} | settings,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Environment:
    def __init__(self, folder, source, **settings):
        self.folder, prefix = folder, folder / "venv"
        venv.create(prefix, symlinks=True)
        self.python, self._program = prefix / "bin/python", prefix / "bin/tensorblame"
        self.packages = Path(sysconfig.get_path("platlib", vars={"platbase": prefix}))
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        run(*pip, "install", "--no-compile", source, cwd=folder, **settings)

    def tensorblame(self, *arguments, **options):
        return run(self._program, *arguments, cwd=self.folder, **options)

    @contextlib.contextmanager
    def on_path(self, *lines):
        link = self.packages / "borrowed.pth"
        link.write_text("".join(f"{line}\n" for line in lines))
        try:
            yield
        finally:
            link.unlink()

    @contextlib.contextmanager
    def borrowing(self, torch_folder):
        """Lends it PyTorch. Afterwards, the result has the version and our files that ran."""
        seen = {}
        shutil.copy(Path(__file__).with_name("witness.py"), self.packages)
        with self.on_path(torch_folder, "import witness"):
            yield seen
        testimony = self.folder / "witness.json"
        seen |= json.loads(testimony.read_text())
        testimony.unlink()
