import gc
import itertools
import runpy
import shutil
import sys

import pytest

from support import traced
from tensorblame.formats.opening import open_run


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Writes a project over the one before, runs its last file, and returns its trace's path."""
    folder, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def recorded(project, checkout="project"):
        root, path = folder / checkout, folder / f"{next(numbers)}.tbt"
        shutil.rmtree(root, ignore_errors=True)
        for name, text in project.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        gc.collect()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", True)
            patch.syspath_prepend(root)
            traced(runpy.run_path, str(root / name), path=path)
        for name in project:
            parts = name.removesuffix(".py").split("/")
            for module in itertools.accumulate(parts, "{}.{}".format):
                sys.modules.pop(module, None)
        assert not open_run(str(path)).info.had_fault
        return str(path)

    return recorded
